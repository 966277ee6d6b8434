"""Bad calls end in errors that name the argument, from Python and straight into the extension."""

import contextlib
import re
import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.dlpack import to_dlpack

import hsifast
from hsifast import reference
from hsifast.ops import extension
from tests.all_cases import OPERATORS, case_of

X, Y, MASK = torch.zeros(2, 3, 4, 5), torch.zeros(2, 4, 9), torch.zeros(4, 5)
GOOD = {
    "cassi_forward": {"x": X, "mask": MASK},
    "cassi_adjoint": {"y": Y, "mask": MASK},
    "cassi_project": {"x": X, "y": Y, "mask": MASK},
    "cassi_hqs_step": {"x": X, "s": X, "y": Y, "mask": MASK, "eps": 0.1, "tau": 0.1},
    "shear": {"x": X},
    "unshear": {"x": X},
}
BAD = [
    (
        "cassi_forward",
        {"x": MASK},
        ValueError,
        "x of shape (4, 5) must be (N, C, H, W) or (C, H, W)",
    ),
    (
        "cassi_forward",
        {"x": X[:, :0]},
        ValueError,
        "x of shape (2, 0, 4, 5) may be empty only along N",
    ),
    ("cassi_forward", {"x": X.long()}, TypeError, "x of shape (2, 3, 4, 5) is torch.int64"),
    ("cassi_forward", {"x": X.tolist()}, TypeError, "x must be a torch.Tensor, not list"),
    (
        "cassi_forward",
        {"mask": MASK.T},
        ValueError,
        "mask of shape (5, 4) ... x of shape (2, 3, 4, 5)",
    ),
    (
        "cassi_forward",
        {"mask": X[None]},
        ValueError,
        "mask of shape (1, 2, 3, 4, 5) must broadcast",
    ),
    (
        "cassi_forward",
        {"mask": MASK.double()},
        TypeError,
        "mask of shape (4, 5) is torch.float64, but x of shape (2, 3, 4, 5) is torch.float32",
    ),
    (
        "cassi_forward",
        {"mask": MASK.to("meta")},
        ValueError,
        "mask of shape (4, 5) is on meta, but x of shape (2, 3, 4, 5) is on cpu",
    ),
    ("cassi_forward", {"dim": 1}, ValueError, "dim must be -1 ... or -2"),
    ("cassi_forward", {"step": 1.5}, TypeError, "step must be an integer, not 1.5"),
    ("cassi_adjoint", {"mask": None}, ValueError, "pass bands: y of shape (2, 4, 9), no mask"),
    ("cassi_adjoint", {"step": 0}, ValueError, "pass bands"),
    (
        "cassi_adjoint",
        {"step": 3},
        ValueError,
        "y of shape (2, 4, 9) ... mask of shape (4, 5) ... step=3",
    ),
    ("cassi_adjoint", {"bands": 2}, ValueError, "mask of shape (4, 5) ... y of shape (2, 4, 9)"),
    ("cassi_adjoint", {"bands": 0}, ValueError, "bands must be at least 1"),
    ("cassi_adjoint", {"bands": 6}, ValueError, "y of shape (2, 4, 9) is too short"),
    (
        "cassi_project",
        {"y": Y[:1]},
        ValueError,
        "y of shape (1, 4, 9) must have shape (2, 4, 9) ... x of shape (2, 3, 4, 5)",
    ),
    ("cassi_project", {"y": Y.half()}, TypeError, "y of shape (2, 4, 9) is torch.float16"),
    ("cassi_project", {"norm": MASK}, ValueError, "norm of shape (4, 5) ... y of shape (2, 4, 9)"),
    (
        "cassi_project",
        {"mu": torch.zeros(3)},
        ValueError,
        "mu of shape (3,) ... x of shape (2, 3, 4, 5)",
    ),
    ("cassi_project", {"rho": torch.zeros(1, 2, 1, 1)}, ValueError, "rho of shape (1, 2, 1, 1)"),
    ("cassi_project", {"mu": "1"}, TypeError, "mu must be a number or a tensor, not str"),
    ("cassi_hqs_step", {"s": X[0]}, ValueError, "s of shape (3, 4, 5) ... x of shape (2, 3, 4, 5)"),
    ("cassi_hqs_step", {"eps": torch.tensor(1j)}, TypeError, "eps ... must be real"),
    ("shear", {"x": X.cfloat()}, TypeError, "x of shape (2, 3, 4, 5) is torch.complex64"),
    ("unshear", {"step": 3}, ValueError, "x of shape (2, 3, 4, 5) is too short"),
]


@pytest.mark.parametrize("module", [hsifast, reference], ids=["native", "reference"])
@pytest.mark.parametrize(("operator", "change", "error", "message"), BAD)
@pytest.mark.parametrize("planned", [False, True])
def test_message(module, operator, change, error, message, planned):
    if planned:
        getattr(module, operator)(**GOOD[operator])
    with pytest.raises(error, match=".*".join(map(re.escape, message.split(" ... ")))):
        getattr(module, operator)(**GOOD[operator] | change)


@pytest.mark.parametrize(
    ("mask", "step", "bands"),
    [((4, 5), 2, 3), ((4, 5), -1, 5), ((1, 4, 9), 2, 1), ((7, 4, 9), 0, 7), ((2, 4, 1, 1), 1, 4)],
)
def test_bands_are_inferred(mask, step, bands):
    assert hsifast.cassi_adjoint(Y, torch.ones(mask), step=step).shape[1] == bands


def test_the_extension_checks_for_itself():
    def forward(x=X, mask=MASK, y=Y, dispersion=(2, -1), threads=1):
        extension.native.cassi_forward(
            *map(to_dlpack, (x, mask, y.clone())), dispersion, (threads, 0)
        )

    misaligned = torch.frombuffer(bytearray(81), dtype=torch.float32, offset=1).view(4, 5)
    for change, message in [
        ({"y": Y[:, :, :8]}, r"y has shape \(2, 4, 8\), but must be \(2, 4, 9\)"),
        ({"mask": MASK.half()}, "mask is float16, but must be float32"),
        ({"mask": misaligned}, "mask is not aligned"),
        ({"x": X.int()}, "must be float16"),
        ({"x": X[None]}, "at most four dimensions"),
        ({"dispersion": (2**62, -1)}, "too large"),
        ({"threads": 0}, "thread count"),
    ]:
        with pytest.raises(ValueError, match=message):
            forward(**change)


@pytest.mark.parametrize("operator", OPERATORS)
@given(data=st.data())
def test_a_damaged_call_to_the_extension_raises_or_runs(device, operator, data):
    """Spoils one tensor of a real call. Under the sanitizers this finds what the checks let by."""
    native, _, inputs = case_of(operator).twins(device, requires_grad=True)
    real, calls = extension.native, []

    class Spy:
        def __getattr__(self, name):
            if name.endswith(("_scratch_size", "_most_bands")):
                return getattr(real, name)
            return lambda *args: calls.append((name, args))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(extension, "native", Spy())
        out = native(*inputs)
        torch.autograd.grad(out, inputs, out)
    name, args = data.draw(st.sampled_from(calls))
    shape = data.draw(st.lists(st.integers(0, 12), max_size=4))
    dtype = data.draw(st.sampled_from([torch.float64, torch.float16]))
    spoiled = list(args)
    position = data.draw(st.integers(0, len(args) - 3))
    spoiled[position] = to_dlpack(torch.zeros(shape, dtype=dtype, device=device))
    with contextlib.suppress(ValueError, TypeError):
        assert getattr(real, name)(*spoiled) is None


@pytest.mark.parametrize("operator", OPERATORS)
def test_a_device_without_kernels_runs_the_reference_and_warns_once(operator, monkeypatch):
    native, plain, inputs = case_of(operator).twins("cpu", requires_grad=True)
    monkeypatch.setattr(extension, "native", None)
    monkeypatch.setattr(extension, "obstacle", lambda device: "it was built without nvcc")
    monkeypatch.setattr(extension, "has_kernels", lambda tensor: extension._serves(tensor.device))
    extension._serves.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        out = native(*inputs)
        assert_close(
            torch.autograd.grad(out.sum(), inputs),
            torch.autograd.grad(plain(*inputs).sum(), inputs),
        )
        with torch.inference_mode():
            assert_close(native(*inputs), out)
    extension._serves.cache_clear()
    assert [str(warning.message) for warning in caught] == [
        "hsifast runs its slower plain PyTorch reference on cpu: it was built without nvcc"
    ]


def test_other_accelerators_have_no_kernels():
    assert "only for the CPU and NVIDIA GPUs" in extension.obstacle(torch.device("mps"))
