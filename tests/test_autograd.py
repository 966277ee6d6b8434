"""Higher derivatives, torch.func, compile and export. Zeros pass opcheck, so compare values."""

import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import func
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import hsifast
from tests import cases
from tests.all_cases import OPERATORS, case_of
from tests.cases import Case

every_operator = pytest.mark.parametrize("operator", OPERATORS)
TINY = (2, 3, 2, 3)
VARIANTS = {
    "plain": {},
    "per_sample": {"mask": "NCHW", "per_sample": True, "norm": "per_sample", "step": -1, "dim": -2},
    "per_band": {"mask": "CHW", "step": 0, "wrap": True, "norm": "shared"},
    "no_mask": {"mask": "none", "step": 1, "wrap": True},
}


def with_variants(*names):
    """Every operator plain, and the CASSI ones in the named variants too."""
    pairs = [(operator, "plain") for operator in OPERATORS]
    pairs += [(operator, name) for operator in cases.OPERATORS for name in names]
    values = [pytest.param(op, VARIANTS[name], id=f"{op}-{name}") for op, name in pairs]
    return pytest.mark.parametrize(("operator", "variant"), values)


every_variant = with_variants("per_sample", "per_band", "no_mask")


def loss(function):
    return lambda *inputs: function(*inputs).sin().sum()


@every_variant
def test_gradcheck(device, operator, variant):
    native, _, inputs = case_of(operator, TINY, **variant).twins(device, requires_grad=True)
    assert gradcheck(native, inputs, check_forward_ad=True, check_batched_grad=True)


@every_variant
def test_gradgradcheck(device, operator, variant):
    native, _, inputs = case_of(operator, TINY, **variant).twins(device, requires_grad=True)
    assert gradgradcheck(native, inputs, check_fwd_over_rev=True, fast_mode=True)


@every_operator
def test_gradgradcheck_of_each_input_alone(real_device, operator):
    native, _, inputs = case_of(operator, TINY).twins(real_device)
    for i in range(len(inputs)):
        one = [tensor.detach().requires_grad_(i == j) for j, tensor in enumerate(inputs)]
        assert gradgradcheck(native, one, check_fwd_over_rev=True, fast_mode=True)


def test_double_backward_when_arguments_derive_from_each_other(real_device):
    x, mask = (t.requires_grad_() for t in Case("cassi_forward").tensors(real_device).values())

    def penalty_gradients(module):
        y = module.cassi_forward(x * x, mask)
        out = module.cassi_hqs_step(x, x, y, mask, eps=mask.mean(), tau=0.8)
        (slope,) = torch.autograd.grad(out.sin().sum(), x, create_graph=True)
        return slope, torch.autograd.grad(slope.square().sum(), (x, mask))

    assert_close(penalty_gradients(hsifast), penalty_gradients(hsifast.reference))


TRANSFORMS = {
    "grad": lambda f, every: func.grad(loss(f), every),
    "jacrev": lambda f, every: func.jacrev(f, every),
    "jacfwd": lambda f, every: func.jacfwd(f, every),
    "hessian": lambda f, every: func.hessian(loss(f), every),
    "jacfwd_jacfwd": lambda f, every: func.jacfwd(func.jacfwd(loss(f), every), every),
    "jacrev_jacrev": lambda f, every: func.jacrev(func.jacrev(loss(f), every), every),
    "jacrev_jacfwd": lambda f, every: func.jacrev(func.jacfwd(loss(f), every), every),
    "functionalize": lambda f, every: func.functionalize(f),
}


@with_variants("per_sample")
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
def test_torch_func(real_device, operator, transform, variant):
    native, plain, inputs = case_of(operator, TINY, **variant).twins(real_device)
    every = tuple(range(len(inputs)))
    assert_close(transform(native, every)(*inputs), transform(plain, every)(*inputs))


@every_variant
@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_over_each_input_and_over_all(device, operator, variant):
    case = case_of(operator, **variant)
    native, plain, inputs = case.twins(device)
    draws = [case.twins(device)[2] for _ in range(3)]
    count = len(inputs)
    for mapped in [*([i] for i in range(count)), range(count)]:
        dims = tuple(min(1, inputs[i].ndim) if i in mapped else None for i in range(count))
        entries = [[draw[i] if i in mapped else inputs[i] for i in range(count)] for draw in draws]
        stacked = [
            inputs[i] if dim is None else torch.stack([draw[i] for draw in draws], dim)
            for i, dim in enumerate(dims)
        ]
        expected = torch.stack([plain(*entry) for entry in entries])
        assert_close(torch.vmap(native, dims)(*stacked), expected)


@every_operator
def test_vmap_of_autograd_grad(real_device, operator):
    native, plain, inputs = case_of(operator).twins(real_device, requires_grad=True)

    def rows(function, wanted):
        out = function(*(t if i < wanted else t.detach() for i, t in enumerate(inputs)))
        grads = torch.linspace(-1, 1, 3 * out.numel()).view(3, *out.shape).to(out)
        return torch.vmap(lambda g: torch.autograd.grad(out, inputs[:wanted], g))(grads)

    for wanted in (1, len(inputs)):
        assert_close(rows(native, wanted), rows(plain, wanted))


@every_operator
def test_forward_mode_over_a_plain_backward(real_device, operator):
    native, plain, inputs = case_of(operator).twins(real_device, requires_grad=True)
    tangents = [torch.randn_like(tensor) for tensor in inputs]

    def hessian_times_tangents(function):
        with forward_ad.dual_level():
            duals = list(map(forward_ad.make_dual, inputs, tangents))
            grads = torch.autograd.grad(loss(function)(*duals), duals)
            return [forward_ad.unpack_dual(grad).tangent for grad in grads]

    assert_close(hessian_times_tangents(native), hessian_times_tangents(plain))


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "hsifast":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


def calls_of_forward_and_backward(native, inputs):
    with Recorder() as recorder:
        torch.autograd.grad(loss(native)(*inputs), inputs)
    return recorder.calls


@with_variants("per_sample")
def test_opcheck(real_device, operator, variant):
    case = case_of(operator, layouts=["bands_last", "contiguous"], **variant)
    native, _, inputs = case.twins(real_device, requires_grad=True)
    calls = calls_of_forward_and_backward(native, inputs)
    assert len(calls) >= 2
    for op, args in calls:
        trained = "backward" not in op.name()
        fresh = [a.detach().requires_grad_(trained) if torch.is_tensor(a) else a for a in args]
        assert set(torch.library.opcheck(op, fresh).values()) == {"SUCCESS"}


@pytest.mark.parametrize("operator", ["cassi_project", "cassi_hqs_step"])
def test_a_step_is_one_operator_each_way(operator):
    native, _, inputs = case_of(operator).twins("cpu", requires_grad=True)
    names = [op.name() for op, _ in calls_of_forward_and_backward(native, inputs)]
    assert names == [f"hsifast::{operator}", "hsifast::cassi_step_backward"]


@pytest.mark.parametrize("operator", cases.OPERATORS)
def test_a_cube_is_not_saved_for_its_own_gradient(operator):
    native, _, (first, *others) = case_of(operator).twins("cpu")
    cube = first.requires_grad_() * 1
    out = native(cube, *others)
    expected = torch.autograd.grad(out.sum(), first, retain_graph=True)
    cube.zero_()  # autograd would refuse if it had been saved
    assert_close(torch.autograd.grad(out.sum(), first), expected)


WEIGHTS = case_of("cp_attention", TINY).twins("cpu")[2][1:]


class Solver(torch.nn.Module):
    """Uses every operator, with number and tensor coefficients."""

    def __init__(self, module):
        super().__init__()
        self.functions = {name: getattr(module, name) for name in OPERATORS}
        self.weights = WEIGHTS

    def forward(self, x, mask, mu, rho=0.9):
        f = self.functions
        y = f["cassi_forward"](x, mask)
        z = f["cassi_project"](f["cassi_adjoint"](y, mask).cos(), y, mask, mu=mu, rho=rho)
        s = f["unshear"](f["shear"](z, step=1).sin(), step=1)
        weights = [weight.to(x) for weight in self.weights]
        s = s + f["cp_attention"](s[:, :3], *weights).mean(1, keepdim=True)
        s = s * f["rank1_block"](s[:, :3], *(weight[0] for weight in weights[:4]))[:, :1]
        s = f["mode3_lowrank"](s, 2) + f["mode3_svd"](s, 2).coeffs[..., 1:, :, :]
        return f["cassi_hqs_step"](z, s, y, mask, eps=0.04, tau=mu)


def solver_inputs(shape, device):
    sizes = (shape, shape[2:], shape[:1])
    return [
        torch.rand(size, device=device, dtype=torch.float64, requires_grad=True) for size in sizes
    ]


def value_and_gradients(model, inputs, *numbers):
    out = model(*inputs, *numbers)
    return out, torch.autograd.grad(out.sin().sum(), inputs)


@pytest.mark.parametrize(
    ("backend", "dynamic"), [("inductor", False), ("inductor", True), ("aot_eager", None)]
)
def test_compile(real_device, backend, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(Solver(hsifast), fullgraph=True, dynamic=dynamic, backend=backend)
    runs = [((2, 3, 4, 5), 0.9), ((3, 5, 6, 9), 0.7), ((3, 5, 6, 9), 0.1)]
    for shape, rho in runs[: 1 if dynamic is False else None]:
        inputs = solver_inputs(shape, real_device)
        expected = value_and_gradients(Solver(hsifast.reference), inputs, rho)
        assert_close(value_and_gradients(compiled, inputs, rho), expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: func.grad(loss(f), (0, 1, 2)),
        lambda f: lambda *inputs: func.jvp(f, inputs, inputs),
        lambda f: lambda x, mask, mu: torch.vmap(f, (0, None, 0))(x, mask, mu),
    ],
    ids=["grad", "jvp", "vmap"],
)
def test_compile_over_torch_func(real_device, transform):
    torch.compiler.reset()
    inputs = [tensor.detach() for tensor in solver_inputs(TINY, real_device)]
    compiled = torch.compile(
        transform(Solver(hsifast).forward), fullgraph=True, backend="aot_eager"
    )
    assert_close(compiled(*inputs), transform(Solver(hsifast.reference).forward)(*inputs))


@pytest.mark.parametrize("strict", [False, True])
def test_export_with_dynamic_sizes_survives_saving(real_device, strict):
    free = getattr(torch.export.Dim, "DYNAMIC", None)  # torch 2.5 needs a range
    n, h, w = (free or torch.export.Dim(name, min=2, max=999) for name in "nhw")
    shapes = [{0: n, 2: h, 3: w}, {0: h, 1: w}, {0: n}]
    example = tuple(tensor.detach() for tensor in solver_inputs((2, 3, 4, 5), real_device))
    program = torch.export.export(Solver(hsifast), example, dynamic_shapes=shapes, strict=strict)
    assert "hsifast.cassi_project" in str(program.graph)
    file = io.BytesIO()
    torch.export.save(program, file)
    inputs = solver_inputs((4, 3, 6, 9), real_device)
    assert_close(
        value_and_gradients(torch.export.load(io.BytesIO(file.getvalue())).module(), inputs),
        value_and_gradients(Solver(hsifast.reference), inputs),
    )


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(real_device, reentrant):
    inputs = solver_inputs(TINY, real_device)
    checkpoint(Solver(hsifast), *inputs, use_reentrant=reentrant).sin().sum().backward()
    _, expected = value_and_gradients(Solver(hsifast.reference), inputs)
    assert_close([tensor.grad for tensor in inputs], expected)


def test_inference_mode_and_meta_tensors(real_device):
    inputs = solver_inputs(TINY, real_device)
    with torch.inference_mode():
        assert_close(Solver(hsifast)(*inputs), Solver(hsifast.reference)(*inputs))
    out, gradients = value_and_gradients(Solver(hsifast), solver_inputs(TINY, "meta"))
    assert [tensor.shape for tensor in (out, *gradients)] == [TINY, TINY, TINY[2:], TINY[:1]]


def test_python_threads(real_device):
    batches = [solver_inputs((2, 8, 64, 64), real_device) for _ in range(8)]
    expected = [value_and_gradients(Solver(hsifast), inputs) for inputs in batches]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda inputs: value_and_gradients(Solver(hsifast), inputs), batches))
    assert_close(found, expected, rtol=0, atol=0)
