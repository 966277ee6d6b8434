"""A repeated call goes by a plan, and must not differ from the first in any way."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

import hsifast
from hsifast import reference
from hsifast.arguments import tensors
from hsifast.ops import plans
from tests.all_cases import OPERATORS, case_of
from tests.cases import LAYOUTS

every_operator = pytest.mark.parametrize("operator", OPERATORS)
X, Y, MASK = torch.rand(2, 3, 4, 5), torch.rand(2, 4, 9), torch.rand(4, 5)


def assert_same(found, expected):
    assert_close(found, expected, rtol=0, atol=0, check_stride=True)


@every_operator
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_values_layouts_and_gradients(device, operator, layout, dtype):
    case = case_of(operator, dtype=dtype, layouts=[layout, "contiguous"])
    native, _, inputs = case.twins(device, requires_grad=True)

    def results():
        out = native(*inputs)
        return out, torch.autograd.grad(out, inputs, out)

    expected = results()
    plans.forget()
    with torch.inference_mode():
        native(*case.twins(device)[2])
        assert_same(native(*inputs), expected[0])
    assert_same(results(), expected)


@every_operator
def test_a_plan_skips_the_checks(operator, monkeypatch):
    native, _, inputs = case_of(operator, dtype=torch.float32).twins("cpu")
    expected = native(*inputs)
    monkeypatch.setattr(tensors, "check_tensor", None)
    assert_same(native(*inputs), expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda m, x: m.cassi_forward(x, MASK.expand(3, 4, 5)),
        lambda m, x: m.cassi_adjoint(x[0], bands=2),
        lambda m, x: m.cassi_project(x, Y[0], MASK, mu=0.3, norm=Y[1]),
        lambda m, x: m.cassi_hqs_step(x, X[1], Y[0], None, eps=1, tau=torch.tensor([0.2])),
        lambda m, x: m.shear(x),
        lambda m, x: m.rank1_block(x, MASK[:3, :3].clone(), MASK[0, :3], *MASK[:2, :2]),
        lambda m, x: m.mode3_svd(x, 2).basis,
        lambda m, x: m.mode3_svd(x, 2).values,
        lambda m, x: m.mode3_svd(x, 2).coeffs,
        lambda m, x: m.mode3_lowrank(x, 2),
    ],
)
def test_without_a_batch(call):
    first = call(hsifast, X[0])
    assert_same(call(hsifast, X[0]), first)
    x = X[0].clone().requires_grad_()
    assert_close(*(torch.autograd.grad(call(m, x).sum(), x) for m in (hsifast, reference)))


def test_calls_of_one_shape_keep_their_differences():
    def calls(m):
        for mask in (MASK, MASK > 0.5, MASK, torch._neg_view(MASK), MASK.T.clone().T, MASK[0]):
            yield m.cassi_forward(X, mask)
        for mu in (0.1, 0.2, 1, torch.tensor(0.3), torch.tensor(0.4, dtype=torch.float64)):
            yield m.cassi_project(X, Y, MASK, mu=mu)
        for wrap in (True, False):
            for step in (1, -1, torch.tensor(2), torch.tensor(3)):
                yield m.shear(X, step=step, wrap=wrap)
        with torch.autocast("cpu"):
            yield m.cassi_forward(X, MASK.double())

    assert_close([*calls(hsifast), *calls(hsifast)], [*calls(reference)] * 2)


def test_a_number_from_inference_mode_can_be_trained_through():
    for _ in range(2):
        with torch.inference_mode():
            hsifast.cassi_project(X, Y, MASK, mu=0.7)
    x = X.clone().requires_grad_()
    outs = (m.cassi_project(x, Y, MASK, mu=0.7) for m in (hsifast, reference))
    assert_close(*(torch.autograd.grad(out.sum(), x) for out in outs))


def test_ever_new_shapes_do_not_pile_up():
    for width in range(1, 1500):
        hsifast.shear(torch.zeros(1, 1, width))
    assert 0 < len(plans._plans) <= 1024


@every_operator
def test_threads_do_not_share_a_plans_scratch(operator):
    case = case_of(operator, (1, 6, 40, 40), dtype=torch.float32)
    calls = [case.twins("cpu") for _ in range(4)]
    expected = [native(*inputs) for native, _, inputs in calls]
    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(lambda call: call[0](*call[2]), calls * 50)), expected * 50)
