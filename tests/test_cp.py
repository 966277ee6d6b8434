"""The rank-1 block and the CP module against their literal forms."""

import copy
import pickle
import re

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.autograd import gradcheck
from torch.profiler import profile
from torch.testing import assert_close

import hsifast
from hsifast import reference
from hsifast.nn import RTGB, DeepCP
from tests.cases import check_against_reference
from tests.cp_cases import OPERATORS, Case, cases
from tests.emulator import build

every_operator = pytest.mark.parametrize("operator", OPERATORS)
both_layouts = pytest.mark.parametrize("layout", ["contiguous", "bands_last"])


def test_the_block_is_the_formula(device):
    native, plain, inputs = Case("rank1_block").twins(device)
    x, weight, bias, slopes, offsets = inputs
    channels = (x.mean((2, 3)) @ weight.T + bias).sigmoid()
    rows = (slopes[0] * x.mean((1, 3)) + offsets[0]).sigmoid()
    columns = (slopes[1] * x.mean((1, 2)) + offsets[1]).sigmoid()
    expected = torch.einsum("nc,nh,nw->nchw", channels, rows, columns)
    assert_close([native(*inputs), plain(*inputs)], [expected, expected])


@every_operator
@settings(max_examples=settings().max_examples // 2)
@given(data=st.data())
def test_any_shape_layout_and_dtype(device, operator, data):
    torch.manual_seed(0)
    trained = data.draw(st.lists(st.booleans(), min_size=7, max_size=7))
    check_against_reference(data.draw(cases(operator)), device, trained)


@every_operator
@both_layouts
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((2, 64, 48, 48), torch.float32),
        ((1, 3, 150, 301), torch.float64),
        ((1, 67, 5, 270), torch.bfloat16),
        ((1, 8, 70, 136), torch.float16),
        ((70, 4, 3, 3), torch.float32),
    ],
)
def test_many_tiles_and_blocks(device, operator, layout, shape, dtype):
    check_against_reference(Case(operator, shape, 4, dtype, [layout]), device)


@every_operator
@both_layouts
def test_gradcheck_through_the_input_and_every_weight(real_device, operator, layout):
    native, _, inputs = Case(operator, (2, 2, 3, 4), 4, layouts=[layout]).twins(real_device, True)
    assert gradcheck(native, inputs, check_forward_ad=True, check_batched_grad=True)


@every_operator
@both_layouts
def test_bits_repeat_at_any_thread_count(device, threads, operator, layout):
    case = Case(operator, (1, 12, 200, 230), dtype=torch.float32, layouts=[layout])
    native, _, inputs = case.twins(device, True)

    def run(count):
        threads(count)
        out = native(*inputs)
        return out, *torch.autograd.grad(out, inputs, out)

    assert_close(run(5), run(1), rtol=0, atol=0)


@every_operator
def test_a_nan_fills_its_own_sample_only(device, operator):
    native, _, (x, *weights) = Case(operator).twins(device)
    clean = native(x, *weights)
    x[0, 1, 2, 3] = torch.nan
    out = native(x, *weights)
    assert out[0].isnan().all()
    assert out[1].equal(clean[1])


@every_operator
def test_saturated_gates_stay_finite(device, operator):
    native, plain, (x, *weights) = Case(operator, dtype=torch.float32).twins(device, True)
    out = native(x * 1e6, *weights)
    assert_close(out, plain(x * 1e6, *weights), rtol=1e-4, atol=1)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(out.sum(), (x, *weights)))


@every_operator
@pytest.mark.parametrize("axis", [0, 1])
def test_strides_beyond_32_bits(device, operator, axis, spread_out):
    native, _, (x, *weights) = Case(operator, (2, 2, 2, 11), dtype=torch.float16).twins(device)
    assert native(spread_out(x, axis), *weights).equal(native(x, *weights))


@every_operator
def test_more_than_two_to_the_31_elements(real_device, operator, require_memory):
    require_memory(real_device, 12)
    native, _, (x, *weights) = Case(operator, (1, 8, 256, 256), dtype=torch.float16).twins(
        real_device
    )
    out = native(x.expand(4100, -1, -1, -1), *weights)
    assert out.numel() > 2**31
    assert_close(out[-1:], native(x, *weights))


@every_operator
@both_layouts
def test_only_the_input_and_vectors_are_kept(operator, layout):
    case = Case(operator, (2, 16, 256, 256), 4, torch.float32, [layout, *["contiguous"] * 6])
    native, _, inputs = case.twins("cpu", True)
    with profile(profile_memory=True) as profiler:
        out = native(*inputs)
    assert (
        sum(max(event.self_cpu_memory_usage, 0) for event in profiler.events()) < 1.03 * out.nbytes
    )
    *arguments, state = out.grad_fn.saved_tensors
    assert [t.data_ptr() for t in arguments] == [t.data_ptr() for t in inputs]
    assert state.nbytes < 0.02 * out.nbytes
    assert out.stride() == inputs[0].stride()


@pytest.mark.parametrize(
    ("operator", "forward", "backward"), [("rank1_block", 3, 5), ("cp_attention", 4, 6)]
)
def test_launch_counts(emulator, operator, forward, backward):
    native, _, inputs = Case(operator).twins("cpu", True)
    before = emulator.record.launches
    out = native(*inputs)
    assert emulator.record.launches == before + forward
    torch.autograd.grad(out, inputs, out)
    assert emulator.record.launches == before + forward + backward


@every_operator
@both_layouts
@pytest.mark.parametrize("order", [build.FORWARD, build.REVERSE, build.SHUFFLED])
def test_blocks_that_take_several_items(emulator, operator, layout, order):
    emulator.settings.order, emulator.settings.most_blocks = order, 2
    check_against_reference(Case(operator, (3, 40, 70, 67), 3, layouts=[layout]), "cpu")


@every_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_keeps_the_maps_dtype_and_the_weights_precision(real_device, operator, dtype):
    native, plain, (x, *weights) = Case(operator, dtype=torch.float32).twins(real_device)
    expected = native(x.to(dtype).float(), *weights).to(dtype)
    with torch.autocast(real_device.type, dtype):
        assert native(x.to(dtype), *weights).equal(expected)
        assert_close(plain(x.to(dtype), *weights), expected, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("module", [hsifast, reference], ids=["native", "reference"])
@pytest.mark.parametrize(
    ("position", "spoil", "error", "message"),
    [
        (0, lambda t: t[0, 0], ValueError, "x of shape (4, 5) must be (N, C, H, W)"),
        (
            0,
            lambda t: t[:, :2],
            ValueError,
            "channel_weight of shape (3, 3, 3) must have shape (3, 2, 2) "
            "to go with x of shape (2, 2, 4, 5)",
        ),
        (
            1,
            lambda t: t[:2],
            ValueError,
            "channel_weight of shape (2, 3, 3) must have shape (2 * rank - 1, C, C)",
        ),
        (2, lambda t: t.float(), TypeError, "channel_bias of shape (3, 3) is torch.float32"),
        (3, lambda t: t.to("meta"), ValueError, "spatial_weight of shape (3, 2) is on meta"),
        (
            5,
            lambda t: t[:, :3],
            ValueError,
            "fusion_weight of shape (3, 3, 3, 3) must have shape (3, 6, 3, 3)",
        ),
        (6, lambda t: None, TypeError, "fusion_bias must be a torch.Tensor"),
    ],
)
def test_errors(module, position, spoil, error, message):
    inputs = list(Case("cp_attention").twins("cpu")[2])
    inputs[position] = spoil(inputs[position])
    with pytest.raises(error, match=re.escape(message)):
        module.cp_attention(*inputs)


@pytest.mark.parametrize(
    ("make", "plain"), [(RTGB, reference.rank1_block), (DeepCP, reference.cp_attention)]
)
def test_layers(real_device, make, plain):
    layer, x = make(6).to(real_device).double(), torch.rand(6, 5, 7).double().to(real_device)
    expected = plain(x, *layer.parameters())
    channels_last = copy.deepcopy(layer).to(memory_format=torch.channels_last)
    for twin in (layer, pickle.loads(pickle.dumps(layer)), channels_last):
        assert_close(twin(x), expected)
    with pytest.raises(ValueError, match="channels must be at least 1"):
        make(0)
