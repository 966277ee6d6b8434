import math

import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from torch.testing import assert_close

from hsifast import simulation
from hsifast.metrics import ergas, psnr, sam, ssim

every_metric = pytest.mark.parametrize("metric", [psnr, ssim, sam, ergas])


def test_psnr_is_the_mean_over_bands():
    errors = torch.tensor([0.1, 0.001])[:, None, None].expand(2, 3, 4)
    assert psnr(errors, torch.zeros(2, 3, 4)).item() == pytest.approx(40)
    assert psnr(errors, torch.zeros(2, 3, 4), peak=10).item() == pytest.approx(60)


def test_integers_do_not_wrap():
    low, high = np.zeros((1, 2, 2), np.uint8), np.full((1, 2, 2), 255, np.uint8)
    assert psnr(low, high, peak=255) == 0


def test_ssim_is_that_of_wang_et_al():
    x, y = np.random.default_rng(0).random((2, 3, 20, 24))

    def mean(image):
        return gaussian_filter(image, (0, 1.5, 1.5), radius=(0, 5, 5))[:, 5:-5, 5:-5]

    a, b = mean(x), mean(y)
    luminance = (2 * a * b + 0.02**2) / (a**2 + b**2 + 0.02**2)
    structure = (2 * (mean(x * y) - a * b) + 0.06**2) / (
        mean(x * x + y * y) - a**2 - b**2 + 0.06**2
    )
    assert ssim(x, y, peak=2) == pytest.approx((luminance * structure).mean())


def test_sam_is_in_degrees_and_skips_black():
    truth = torch.tensor([[1.0, 1, 0, 1], [0, 0, 0, 0]])[:, None]
    cube = torch.tensor([[5.0, 2, 1, 0], [0, 2, 1, 0]])[:, None]
    assert sam(cube, truth).item() == pytest.approx((0 + 45 + 90) / 3)


def test_ergas_weighs_each_band_by_its_mean():
    truth = torch.tensor([1.0, 10, 0])[:, None, None].expand(3, 2, 2)
    assert ergas(truth + 1, truth, ratio=0.25).item() == pytest.approx(25 * math.sqrt(1.01 / 2))


@every_metric
def test_a_batch_gives_one_figure_a_cube(metric):
    cube, truth = torch.rand(2, 2, 3, 4, 12, 13)
    assert_close(metric(cube, truth)[1, 2], metric(cube[1, 2], truth[1, 2]))


@every_metric
def test_gaps_in_the_truth_are_left_out_and_others_show(metric):
    cube, truth = torch.rand(2, 4, 16, 30)
    gappy = truth.clone()
    gappy[:, :, 20:] = gappy[3] = torch.nan
    assert_close(metric(cube, gappy), metric(cube[:3, :, :20], truth[:3, :, :20]))
    assert metric(gappy, truth).isnan()


@every_metric
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
@pytest.mark.parametrize("shape", [(3, 12, 13), (9, 600, 601)])
def test_float32_gives_the_float64_figure(metric, scale, shape):
    truth = scale * (1000 + torch.rand(shape))
    cube = truth + scale * 0.01 * torch.randn(shape)
    assert_close(metric(cube, truth), metric(cube.double(), truth.double()), rtol=1e-12, atol=0)


@pytest.mark.parametrize("metric", [psnr, sam, ergas])
def test_gradients_pass_over_gaps_and_black_truth(metric):
    cube, truth = torch.rand(2, 4, 2, 3, dtype=torch.float64)
    truth[:, 1, 1] = truth[2] = 0
    truth[0, 0, 0] = truth[3] = torch.nan
    cube.requires_grad_()
    assert_close(metric(cube, truth), metric(cube.detach(), truth))
    assert torch.autograd.gradcheck(lambda cube: metric(cube, truth), cube, check_forward_ad=True)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32])  # a mixed pair goes in parts
def test_slices_add_up_to_the_whole(dtype):
    cube, truth = torch.rand(2, 9, 600, 601, dtype=torch.float64)
    cube = cube.to(dtype)
    assert_close(psnr(cube, truth), -10 * (cube - truth).square().mean((1, 2)).log10().mean())
    assert_close(sam(cube, truth), torch.cosine_similarity(cube, truth, 0).acos().mean().rad2deg())


@every_metric
def test_shapes_are_not_broadcast(metric):
    with pytest.raises(ValueError, match=r"truth of shape \(1, 12, 12\) must have shape"):
        metric(torch.ones(3, 12, 12), torch.ones(1, 12, 12))


def test_the_two_noise_cases():
    clean = simulation.unit_bands(5 + torch.rand(40, 100, 100))
    assert_close((clean.amin((1, 2)), clean.amax((1, 2))), (torch.zeros(40), torch.ones(40)))
    first, second = simulation.noisy(clean), simulation.noisy(clean, stripes=True)
    assert psnr(first, clean).item() == pytest.approx(20, abs=0.05)
    stripes = second - first
    assert_close(stripes, stripes[:, :1].expand_as(stripes))
    counts = (stripes[:, 0] != 0).sum(1)
    assert 5 <= counts.min() < counts.max() <= 15
    assert 0.24 < stripes.abs().max() <= 0.25
