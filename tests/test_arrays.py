"""NumPy and CuPy arrays through the operators and the whole jobs."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import hsifast
from hsifast.ops import extension
from hsifast.scenes import coloured_balls
from tests import cases, cp_cases
from tests.all_cases import case_of

pytestmark = pytest.mark.filterwarnings("error")
X = np.random.default_rng(0).random((2, 6, 8, 9), np.float32)


@pytest.mark.parametrize("operator", [*cases.OPERATORS, *cp_cases.OPERATORS, "mode3_lowrank"])
def test_numpy_in_and_out(operator):
    native, _, inputs = case_of(operator).twins("cpu")
    found = native(*(tensor.numpy() for tensor in inputs))
    assert type(found) is np.ndarray
    assert_array_equal(found, native(*inputs))


def test_the_factors_keep_their_names():
    found = hsifast.mode3_svd(X, rank=2)
    assert_array_equal(found.coeffs, hsifast.mode3_svd(torch.from_numpy(X), 2).coeffs)
    assert {type(part) for part in found} == {np.ndarray}


@pytest.mark.parametrize("writeable", [True, False])
def test_a_bands_last_view_is_not_copied_and_keeps_its_layout(monkeypatch, writeable):
    stored, seen = np.ascontiguousarray(X[0].transpose(1, 2, 0)), []
    stored.flags.writeable = writeable
    export = extension.torch_private.to_dlpack
    monkeypatch.setattr(
        extension.torch_private, "to_dlpack", lambda t: seen.append(t.data_ptr()) or export(t)
    )
    found = hsifast.mode3_lowrank(stored.transpose(2, 0, 1), 2)
    assert stored.ctypes.data in seen
    assert found.ctypes.data in seen
    assert found.transpose(1, 2, 0).flags.c_contiguous


def test_arrays_that_torch_cannot_view():
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for array in (X[:, ::-1].copy()[:, ::-1], X.astype(">f4"), misaligned):
        assert_array_equal(hsifast.shear(array), hsifast.shear(X))


def test_arrays_meet_trained_weights_and_numpy_numbers():
    layer, mask = hsifast.nn.DeepCP(6), X[0, 0]
    assert_array_equal(
        hsifast.cp_attention(X, *layer.parameters()), layer(torch.tensor(X)).detach()
    )
    y = hsifast.cassi_forward(X, mask)
    assert_array_equal(
        hsifast.cassi_project(X / 2, y, mask, mu=np.float32(0.5), rho=np.ones(2)),
        hsifast.cassi_project(X / 2, y, mask, mu=0.5),
    )


def test_the_whole_jobs():
    scene, mask = coloured_balls(28, 24, 24), torch.rand(24, 24) > 0.5
    y = (100 * hsifast.cassi_forward(scene, mask)).to(torch.uint16)
    assert_array_equal(hsifast.reconstruct(y.numpy(), mask.numpy()), hsifast.reconstruct(y, mask))
    noisy = scene + 0.1 * torch.randn_like(scene)
    assert_array_equal(hsifast.denoise(noisy.numpy()), hsifast.denoise(noisy))
    masked = np.ma.masked_greater(noisy.numpy(), 0.8)
    assert_array_equal(hsifast.denoise(masked).mask, masked.mask)


def test_cupy_in_and_out_on_its_current_stream(gpu):
    cupy = pytest.importorskip("cupy")
    source = cupy.asarray(X)
    late = cupy.zeros_like(source)
    hsifast.cassi_forward(late)  # loading a kernel may wait for the device
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(50_000_000)  # a kernel on any other stream would see the zeros
        late += source
        found = hsifast.cassi_forward(late)
        assert isinstance(found, cupy.ndarray)
        np.testing.assert_allclose(found.get(), hsifast.cassi_forward(X), rtol=1e-5)
