"""The mode-3 SVD's derivatives where torch's own fail, and against torch's where they do not."""

import pytest
import torch
from torch import func
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import hsifast
from hsifast import reference
from tests.svd_cases import cube_with


def unturned(module, rank):
    """Functions of the SVD that no turn within a tie changes."""

    def function(x):
        basis, values, coeffs = module.mode3_svd(x, rank)
        product = torch.tensordot(basis, coeffs, 1)
        return basis @ basis.T, values.square().sum(), product, module.mode3_lowrank(x, rank)

    return function


def gradient(function, x):
    x = x.detach().requires_grad_()
    generator = torch.Generator().manual_seed(0)
    outputs = function(x)
    grads = [torch.randn(out.shape, generator=generator).to(out) for out in outputs]
    return torch.autograd.grad(outputs, x, grads)[0]


def test_the_reference_has_the_first_three_derivatives_of_torch():
    x = cube_with([3, 2, 1.5, 0.5], 4, 2, 3)

    def plain(x):
        basis, values, _ = torch.linalg.svd(x.flatten(1), full_matrices=False)
        basis = (basis * basis.gather(0, basis.abs().argmax(0, keepdim=True)).sign())[:, :2]
        return basis, values[:2], torch.tensordot(basis.T, x, 1)

    def derivatives(function):
        moved = x.clone().requires_grad_()
        found = [sum(part.sin().sum() for part in function(moved))]
        for _ in range(3):
            loss = found[-1].sin().sum()
            found += torch.autograd.grad(loss, moved, create_graph=True)
        return found

    assert_close(derivatives(lambda x: reference.mode3_svd(x, 2)), derivatives(plain))


@pytest.mark.parametrize("dead", [[2], [0, 3, 4]])
def test_gradcheck_with_dead_bands(device, dead):
    x = cube_with([4, 3, 2, 1.5, 1, 0.5], 6, 2, 4)
    x[dead] = 0
    x = x.to(device).requires_grad_()
    assert gradcheck(
        lambda x: (*hsifast.mode3_svd(x, 2), hsifast.mode3_lowrank(x, 2)), x, fast_mode=True
    )


@pytest.mark.parametrize("values", [[2, 2, 2, 1, 0.5], [3, 2, 2, 1, 1], [3, 3, 2, 0, 0]])
def test_gradcheck_with_ties_inside_the_rank_and_beyond_it(device, values):
    x = cube_with(values, 5, 2, 3).to(device).requires_grad_()
    assert gradcheck(unturned(hsifast, 3), x, fast_mode=True)
    assert gradgradcheck(lambda x: hsifast.mode3_lowrank(x, 3), x, fast_mode=True)


@pytest.mark.parametrize("gap", [0, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2])
def test_float32_gradients_near_a_tie(device, gap):
    x = cube_with([3, 2 + gap, 2, 1, 0.5, 0.1], 6, 5, 8).float()
    right = gradient(unturned(reference, 3), x.double())
    found = gradient(unturned(hsifast, 3), x.to(device))
    assert_close(found.double().cpu(), right, rtol=0, atol=1e-3 * right.abs().max())


def test_a_small_gap_keeps_the_gradient_of_a_loss_that_sees_the_turn(device):
    x = cube_with([3, 2 + 1e-4, 2, 1], 6, 5, 8).float()
    right = gradient(lambda x: reference.mode3_svd(x, 3), x.double())
    found = gradient(lambda x: hsifast.mode3_svd(x, 3), x.to(device))
    assert right.abs().max() > 100
    assert_close(found.double().cpu(), right, rtol=0, atol=1e-4 * right.abs().max())


DEGENERATE = {
    "zero": lambda: torch.zeros(6, 4, 5),
    "constant": lambda: torch.full((6, 4, 5), 7.0),
    "deficient": lambda: cube_with([2, 1], 6, 4, 5),
    "tie across the cut": lambda: cube_with([2, 1, 1, 1, 1], 6, 4, 5),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("cube", DEGENERATE.values(), ids=DEGENERATE)
def test_gradients_of_degenerate_cubes_are_finite(device, dtype, cube):
    x = cube().to(device, dtype)

    def loss(x):
        return sum(
            part.sin().sum() for part in (*hsifast.mode3_svd(x, 3), hsifast.mode3_lowrank(x, 3))
        )

    assert gradient(lambda x: [loss(x)], x).isfinite().all()
    assert func.grad(loss)(x).isfinite().all()


def test_a_constant_cube_has_the_exact_gradient_at_rank_one(device):
    x = torch.full((4, 2, 3), 2.0, dtype=torch.float64, device=device, requires_grad=True)
    assert gradcheck(lambda x: hsifast.mode3_svd(x, 1), x, fast_mode=True)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        (torch.float32, 1e-20),
        (torch.float32, 1e20),
        (torch.float64, 1e-200),
        (torch.float64, 1e200),
        (torch.float64, 1e250),
    ],
)
@pytest.mark.parametrize(("part", "degree"), [(0, 0), (1, 1), (2, 1), (3, 1)])
def test_gradients_at_any_scale(device, dtype, scale, part, degree):
    x = cube_with([4, 3, 2, 1], 5, 3, 4)

    def chosen(x):
        return [(*hsifast.mode3_svd(x, 2), hsifast.mode3_lowrank(x, 2))[part]]

    found = gradient(chosen, (x * scale).to(device, dtype)).double() * scale ** (1 - degree)
    assert_close(found.cpu(), gradient(chosen, x), rtol=0, atol=1e-4)


def test_third_derivatives_are_right_and_fourth_ones_are_not_finite():
    x, direction, weights = cube_with([4, 3, 2, 1], 4, 2, 3), *torch.randn(2, 4, 2, 3).double()

    def derivatives(at, count):
        t = torch.tensor(at, dtype=torch.float64, requires_grad=True)
        found = (hsifast.mode3_lowrank(x + t * direction, 2) * weights).sum()
        for _ in range(count):
            (found,) = torch.autograd.grad(found, t, create_graph=True)
        return found.detach()

    slope = (derivatives(1e-5, 2) - derivatives(-1e-5, 2)) / 2e-5
    assert_close(derivatives(0, 3), slope, rtol=1e-5, atol=0)
    assert not derivatives(0, 4).isfinite()
