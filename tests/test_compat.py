"""The adapters, against the conventions that they promise."""

import copy

import pytest
import torch
from torch.testing import assert_close

import hsifast
from hsifast import reference
from hsifast.compat import mst
from hsifast.metrics import psnr
from hsifast.scenes import coloured_balls


def trained(*shape):
    return torch.rand(shape, dtype=torch.float64, requires_grad=True)


def assert_same_with_gradients(found, right, inputs):
    assert_close(found, right)
    gradients = (torch.autograd.grad(out.sin().sum(), inputs) for out in (found, right))
    assert_close(*gradients)


@pytest.mark.parametrize(("y2h", "masked"), [(False, True), (True, False), (True, True)])
def test_mst_measurements_and_their_scaling(y2h, masked):
    x, mask = trained(2, 5, 3, 7), trained(2, 5, 3, 7)
    y = reference.shear(x * mask).sum(1)
    windows = torch.stack([y[..., 2 * c : 2 * c + 7] for c in range(5)], 1) * 2 / 5
    right = (windows * mask if masked else windows) if y2h else y
    assert_same_with_gradients(mst.gen_meas_torch(x, mask, y2h, masked), right, (x, mask))


def test_mst_shifts():
    x, y = trained(1, 4, 3, 5), trained(2, 3, 60)
    assert_same_with_gradients(mst.shift(x, 3), reference.shear(x, step=3), x)
    assert_same_with_gradients(mst.shift_back(y), y.unfold(2, 6, 2).transpose(1, 2), y)
    assert mst.shift_back(y, bands=4).shape == (2, 4, 3, 54)
    with pytest.raises(ValueError, match="unshear"):
        mst.shift_back(x)


@pytest.mark.parametrize(("samples", "masks"), [(2, 2), (2, 1), (1, 2)])
def test_mst_a_and_at_broadcast_and_promote(samples, masks):
    x, y, phi = trained(samples, 4, 3, 9), trained(samples, 3, 9), torch.rand(masks, 4, 3, 9)
    phi.requires_grad_()
    assert_same_with_gradients(mst.A(x, phi), (x * phi).sum(1), (x, phi))
    assert_same_with_gradients(mst.At(y, phi), y[:, None] * phi, (y, phi))


@pytest.mark.parametrize(("function", "step"), [(mst.shift_3d, 2), (mst.shift_back_3d, -2)])
def test_mst_rolls_in_place(function, step):
    x = trained(2, 6, 3, 7)
    cube = x + 1
    assert function(cube) is cube
    right = torch.stack([(x[:, c] + 1).roll(step * c, 2) for c in range(6)], 1)
    assert_same_with_gradients(cube, right, x)


def physics(mask, bands, **options):
    from hsifast.compat.deepinv import CASSI

    return CASSI(mask, bands, **options)


@pytest.mark.parametrize("options", [{}, {"step": 1, "dim": -2, "convention": "circular"}])
def test_deepinv_closed_forms_are_those_of_the_matrix(deepinv, options):
    camera, z = physics(torch.rand(3, 4).double().round(), 3, **options), trained(2, 3, 3, 4)
    assert isinstance(camera, deepinv.physics.LinearPhysics)
    matrix = camera.A(torch.eye(36).double().view(36, 3, 3, 4)).flatten(1).T
    y = torch.rand_like(camera(z))
    assert y.shape[1] == 1
    assert_close(camera.A_adjoint(y).flatten(1), y.flatten(1) @ matrix)
    assert_close(camera.A_dagger(y).flatten(1), y.flatten(1) @ torch.linalg.pinv(matrix).T)
    for gamma in (0, 0.3, trained(2, 1, 1, 1)):
        weight = torch.as_tensor(gamma, dtype=torch.float64).reshape(-1, 1, 1)
        right = torch.linalg.solve(
            weight * matrix.T @ matrix + torch.eye(36),
            (z.flatten(1) + weight[:, 0] * y.flatten(1) @ matrix)[..., None],
        )
        inputs = [z, gamma] if torch.is_tensor(gamma) else [z]
        assert_same_with_gradients(camera.prox_l2(z, y, gamma), right.view(z.shape), inputs)


def test_deepinv_takes_a_new_mask(deepinv):
    x, mask = torch.rand(2, 3, 4, 5), torch.rand(2, 1, 4, 5)
    camera = physics(torch.ones(4, 5), 3)
    assert_close(camera(x, mask=mask)[:, 0], hsifast.cassi_forward(x, mask))


def test_deepinv_plug_and_play(deepinv):
    scene = coloured_balls(6, 48, 48)[None]
    camera = physics(torch.rand(48, 48).round(), 6, noise_model=deepinv.physics.GaussianNoise(0.01))
    solver = deepinv.optim.optim_builder(
        "HQS",
        prior=deepinv.optim.PnP(deepinv.models.TVDenoiser(n_it_max=10)),
        data_fidelity=deepinv.optim.L2(),
        max_iter=30,
        params_algo={"stepsize": 10.0, "g_param": 0.03},
    )
    y = camera(scene)
    found = copy.deepcopy(solver)(y, camera)  # the denoiser remembers its last call
    assert psnr(found, scene) > psnr(camera.A_dagger(y), scene) + 3
    iterative = deepinv.physics.LinearPhysics(camera.A, camera.A_adjoint, tol=1e-6)
    assert psnr(found, solver(y, iterative)) > 50


def test_a_large_cube_is_rolled_in_place_in_parts():
    cube = torch.rand(2, 9, 301, 310)
    rolled = hsifast.reference.shear(cube, wrap=True)
    assert mst.shift_3d(cube) is cube
    assert cube.equal(rolled)


def test_an_in_place_shift_names_what_is_not_a_tensor():
    with pytest.raises(TypeError, match=r"x must be a torch\.Tensor, not list"):
        mst.shift_3d([[[1.0]]])
