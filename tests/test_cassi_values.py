"""Values and first derivatives of the kernels, on every backend."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.profiler import profile
from torch.testing import assert_close

import hsifast
from hsifast import reference
from tests.cases import DTYPES, OPERATORS, Case, cases, check_against_reference

every_operator = pytest.mark.parametrize("operator", OPERATORS)
both_twins = pytest.mark.parametrize("module", [hsifast, reference], ids=["native", "reference"])


@both_twins
@pytest.mark.parametrize("step", [2, 0, -3])
@pytest.mark.parametrize("dim", [-1, -2])
def test_forward_is_the_formula(device, module, step, dim):
    x, mask = torch.rand(3, 4, 5).double(), torch.rand(3, 4, 5).double()
    size = [4, 5]
    size[dim] += 2 * abs(step)
    expected = torch.zeros(size).double()
    for c, h, w in torch.cartesian_prod(*map(torch.arange, x.shape)).tolist():
        pixel = [h, w]
        pixel[dim] += c * step if step >= 0 else (2 - c) * -step
        expected[tuple(pixel)] += mask[c, h, w] * x[c, h, w]
    y = module.cassi_forward(x.to(device), mask.to(device), step=step, dim=dim)
    assert_close(y.cpu(), expected)


@both_twins
def test_steps_solve_their_problems(device, module):
    x, s, mask = torch.rand(3, 3, 2, 4, dtype=torch.float64, device=device)
    y = torch.rand(2, 8, dtype=torch.float64, device=device)
    identity = torch.eye(24).to(x)
    a = reference.cassi_forward(identity.view(24, 3, 2, 4), mask).flatten(1).T
    nearest = torch.linalg.solve(a.T @ a + 0.3 * identity, a.T @ y.flatten() + 0.3 * x.flatten())
    assert_close(module.cassi_project(x, y, mask, mu=0.3).flatten(), nearest)
    slope = a.T @ (a @ x.flatten() - y.flatten()) + 0.8 * (x - s).flatten()
    stepped = module.cassi_hqs_step(x, s, y, mask, eps=0.04, tau=0.8)
    assert_close(stepped.flatten(), x.flatten() - 0.04 * slope)


@both_twins
def test_wrapped_shear_rolls_each_band(device, module):
    x = torch.arange(3.0, device=device).expand(4, 1, 3)
    rolled = module.shear(x, step=2, wrap=True)
    assert rolled[:, 0].tolist() == [[0, 1, 2], [1, 2, 0], [2, 0, 1], [0, 1, 2]]
    assert module.unshear(rolled, step=2, wrap=True).equal(x)


@every_operator
@given(data=st.data())
def test_any_shape_layout_and_dtype(device, operator, data):
    torch.manual_seed(0)
    trained = data.draw(st.lists(st.booleans(), min_size=7, max_size=7))
    check_against_reference(data.draw(cases(operator)), device, trained)


@every_operator
@pytest.mark.parametrize("layout", ["contiguous", "bands_last", "column_major"])
@pytest.mark.parametrize(
    ("shape", "step", "dim", "dtype"),
    [
        ((2, 28, 41, 301), 2, -1, torch.float32),
        ((1, 31, 275, 37), -1, -2, torch.float32),
        ((1, 9, 29, 1100), 3, -2, torch.bfloat16),
        ((1, 300, 3, 19), 1, -1, torch.float64),
    ],
)
def test_many_tiles_and_blocks(device, operator, layout, shape, step, dim, dtype):
    check_against_reference(Case(operator, shape, step, dim, "HW", dtype, [layout]), device)


@every_operator
@pytest.mark.parametrize(
    ("shape", "step", "dim", "mask", "dtype"),
    [
        ((2, 28, 3, 256), 2, -1, "HW", torch.float32),
        ((1, 37, 2, 488), -3, -1, "NCHW", torch.float16),
        ((1, 9, 2, 248), 8, -1, "none", torch.bfloat16),
        ((2, 5, 2, 124), 1, -1, "1W", torch.float32),
        ((2, 9, 4, 310), 0, -1, "NCHW", torch.float32),
        ((2, 11, 8, 37), -2, -2, "HW", torch.float16),
        ((1, 8, 5, 136), 1, -2, "1W", torch.float32),
    ],
)
def test_aligned_cubes(device, operator, shape, step, dim, mask, dtype):
    """A GPU moves these in packs of 16 bytes."""
    check_against_reference(Case(operator, shape, step, dim, mask, dtype), device)


@given(case=cases("cassi_forward"))
def test_adjoint_identity(device, case):
    case.dtype = torch.float64
    tensors = case.tensors(device)
    x, mask, options = tensors["x"], tensors.get("mask"), {"step": case.step, "dim": case.dim}
    ax = hsifast.cassi_forward(x, mask, **options)
    y = torch.randn_like(ax)
    aty = hsifast.cassi_adjoint(y, mask, bands=x.shape[1], **options)
    assert_close((ax * y).sum(), (x * aty).sum(), rtol=1e-11, atol=1e-11)


@every_operator
@pytest.mark.parametrize("dim", [-1, -2])
def test_bits_repeat_at_any_thread_count(device, threads, operator, dim):
    native, _, inputs = Case(operator, (2, 9, 130, 135), dim=dim, dtype=torch.float32).twins(
        device, True
    )
    grad = torch.randn_like(native(*inputs))

    def run(count):
        threads(count)
        out = native(*inputs)
        return out, *torch.autograd.grad(out, inputs, grad)

    first = run(1)
    for count in (2, 5):
        assert all(map(torch.equal, run(count), first))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_16_bit_value_is_read_and_rounded_as_torch_does(device, dtype):
    x = torch.arange(-(2**15), 2**15).short().view(dtype).view(1, 256, 256).to(device)
    for factor in (1.0, 1.5, 0.37):
        mask = torch.tensor(factor, dtype=dtype, device=device)
        expected = (x.float() * mask.float()).to(dtype)[0]
        assert_close(hsifast.cassi_forward(x, mask), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_sums_and_quotients_are_wide(device, dtype):
    ones = torch.ones(4096, 1, 9, dtype=dtype, device=device)
    assert hsifast.cassi_forward(ones, step=0).eq(4096).all()
    # This mask's square is below float16's range, and the quotient above it.
    mask = torch.full((1, 9), 2.0**-13, dtype=dtype, device=device)
    assert hsifast.cassi_project(ones[:1] * 0, ones[0], mask).eq(2**13).all()


@both_twins
def test_zero_denominator_gives_no_update_and_finite_gradients(device, module):
    x = torch.rand(1, 3, 4, 9, device=device, requires_grad=True)
    mask = torch.zeros(4, 9, device=device, requires_grad=True)
    mu = torch.zeros((), device=device, requires_grad=True)
    out = module.cassi_project(x, torch.ones(1, 4, 13, device=device), mask, mu=mu)
    assert out.equal(x)
    grad_x, grad_mask, grad_mu = torch.autograd.grad(out.sum(), (x, mask, mu))
    assert grad_x.eq(1).all()
    assert not grad_mask.any()
    assert grad_mu == 0


@every_operator
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dark", [False, True])
def test_nan_shows_exactly_where_the_reference_has_it(device, operator, poison, dtype, dark):
    case = Case(operator, dtype=dtype)
    for name in case.tensors(device):
        tensors = case.tensors(device)
        if dark:  # a zero mask and a zero denominator must not swallow it
            tensors |= {key: tensors[key] * 0 for key in ("mask", "mu") if key in tensors}
        tensors[name].view(-1)[tensors[name].numel() // 2 - 1] = poison
        out, expected = (case.function(m, tensors)(*tensors.values()) for m in (hsifast, reference))
        assert out.isfinite().equal(expected.isfinite())
        if poison != poison and operator != "unshear":
            assert out.isnan().any()


@every_operator
def test_unbatched_input_gives_unbatched_output(real_device, operator):
    native, _, inputs = Case(operator, (1, 5, 4, 11)).twins(real_device)
    unbatched = [tensor[0] if tensor.ndim > 2 else tensor for tensor in inputs]
    assert native(*unbatched).equal(native(*inputs)[0])


@pytest.mark.parametrize("operator", ["cassi_project", "cassi_hqs_step", "shear", "unshear"])
def test_channels_last_is_kept(real_device, operator):
    native, _, inputs = Case(operator, layouts=["bands_last"]).twins(real_device)
    assert native(*inputs).is_contiguous(memory_format=torch.channels_last)


@every_operator
@pytest.mark.parametrize("layout", ["contiguous", "bands_last"])
def test_only_the_output_is_allocated(operator, layout):
    native, _, inputs = Case(operator, mask="expanded", layouts=[layout]).twins("cpu")
    with profile(profile_memory=True) as profiler:
        out = native(*inputs)
    assert sum(max(event.self_cpu_memory_usage, 0) for event in profiler.events()) == out.nbytes


@every_operator
def test_negated_views_keep_their_sign(real_device, operator):
    native, _, (first, *others) = Case(operator).twins(real_device)
    negated = torch.complex(first, first).conj().imag
    assert negated.is_neg()
    assert_close(native(negated, *others), native(-first, *others))


@pytest.mark.parametrize("shape", [(), (1,), (1, 1, 1, 1), (2,), (2, 1, 1), (2, 1, 1, 1)])
def test_coefficient_shapes(real_device, shape):
    x, y, mask, *_ = Case("cassi_project").tensors(real_device).values()
    mu = torch.rand(shape, device=real_device, requires_grad=True)
    out = hsifast.cassi_project(x, y, mask, mu=mu)
    for n, value in enumerate(mu.flatten().expand(2).tolist()):
        assert_close(out[n], reference.cassi_project(x[n], y[n], mask, mu=value))
    assert torch.autograd.grad(out.sum(), mu)[0].shape == shape


def test_boolean_mask(real_device):
    x, mask = Case("cassi_forward").tensors(real_device).values()
    assert hsifast.cassi_forward(x, mask > 0.5).equal(
        hsifast.cassi_forward(x, (mask > 0.5).double())
    )


@every_operator
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast_keeps_the_widest_input(real_device, operator, dtype):
    native, _, (first, *others) = Case(operator, dtype=torch.float32).twins(real_device)
    low = first.to(dtype).requires_grad_()
    with torch.autocast(real_device.type, dtype):
        untouched, mixed = native(first, *others), native(low, *others)
    assert untouched.equal(native(first, *others))
    assert mixed.equal(native(low.float(), *others) if others else native(low))
    assert torch.autograd.grad(mixed.sum(), low)[0].dtype == dtype
