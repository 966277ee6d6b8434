"""DP-LRTF with the shipped weights."""

import pytest
import torch
from torch.testing import assert_close

import hsifast
from hsifast import denoise
from hsifast.metrics import psnr
from hsifast.models import DPLRTF, noise, stacks
from hsifast.scenes import coloured_balls
from hsifast.simulation import noisy, unit_bands

CLEAN = coloured_balls(30, 64, 72)
NOISY = noisy(CLEAN)


def test_noise_and_stripes_either_way_are_removed(real_device):
    striped = noisy(CLEAN, stripes=True).to(real_device)
    assert psnr(denoise(NOISY.to(real_device)).cpu(), CLEAN) > 35
    assert psnr(denoise(striped).cpu(), CLEAN) > 34.5
    assert psnr(denoise(striped.mT).mT.cpu(), CLEAN) > 34.5


def test_stripes_that_break_off():
    stripes = (noisy(CLEAN, stripes=True) - NOISY) * (torch.arange(64) < 40)[:, None]
    assert psnr(denoise(NOISY + stripes), CLEAN) > 33.5


@pytest.mark.parametrize("turned", [False, True])
def test_the_papers_pipeline(turned):
    x, clean = noisy(CLEAN, stripes=True), CLEAN
    found = denoise(x.mT if turned else x, pipeline="paper", rank=5)
    assert psnr(found.mT if turned else found, clean) > 29


@pytest.mark.parametrize(("bands", "least"), [(1, 27), (2, 28), (3, 28), (7, 30), (600, 41)])
def test_any_band_count(bands, least):
    clean = coloured_balls(bands, 48, 48)
    assert psnr(denoise(noisy(clean, stripes=True)), clean) > least


@pytest.mark.parametrize("pipeline", ["default", "paper"])
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (9, 1, 1), (9, 1, 40), (9, 40, 1), (3, 2, 2), (50, 4, 5), (0, 3, 8, 8)]
)
def test_tiny_shapes(shape, pipeline):
    x = 0.5 + 0.01 * torch.randn(shape)
    assert_close(denoise(x, pipeline=pipeline), torch.full(shape, 0.5), rtol=0, atol=0.06)


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        (torch.float32, 1e-20, 0),
        (torch.float32, 1e20, 0),
        (torch.float64, 1e200, 0),
        (torch.float64, 1, 1e9),
    ],
)
def test_any_scale(dtype, gain, offset):
    found = denoise(NOISY.to(dtype) * gain + offset)
    assert found.dtype == dtype
    assert_close(((found - offset) / gain).float(), denoise(NOISY), rtol=0, atol=2e-3)


def test_bands_with_their_own_gain_and_noise():
    gains, sigmas = torch.logspace(-3, 3, 30)[:, None, None], torch.rand(30, 1, 1) * 0.2 + 0.02
    x = CLEAN + sigmas * torch.randn_like(CLEAN)
    assert_close(noise.band_noise(x, None), sigmas.flatten(), rtol=0.15, atol=0)
    assert psnr(denoise(x * gains) / gains, CLEAN) > 35.5


def test_integers_batches_layouts_and_modes_change_nothing():
    counts = (NOISY * 1000 + 2000).round()
    expected = denoise(counts)
    assert denoise(counts.to(torch.uint16)).equal(expected)
    assert denoise(counts.permute(1, 2, 0).contiguous().permute(2, 0, 1)).equal(expected)
    with torch.autocast("cpu"), torch.inference_mode():
        assert denoise(torch.stack([counts * 0, counts]))[1].equal(expected)
    assert not denoise(counts.clone().requires_grad_()).requires_grad


def gaps(kind):
    missing = torch.zeros(CLEAN.shape, dtype=torch.bool)
    if kind == "border":
        missing[:] = torch.arange(64)[:, None] + torch.arange(72) < 50
    if kind == "scattered":
        missing = torch.rand(CLEAN.shape) < 0.1
    if kind == "lines and a band":
        missing[4], missing[9, :, 20:23], missing[:, 30], missing[20, :50] = True, True, True, True
    return missing


@pytest.mark.parametrize("kind", ["border", "scattered", "lines and a band"])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -3.4e38, -9999])
def test_missing_values_stay_and_do_not_spread(kind, value):
    missing, striped = gaps(kind), noisy(CLEAN, stripes=True)
    x = striped.masked_fill(missing, value)
    found = denoise(x, nodata=value if value < 0 else None)
    assert_close(found[missing], x[missing], equal_nan=True, rtol=0, atol=0)
    truth = CLEAN.masked_fill(missing, torch.nan)
    assert psnr(found, truth) > psnr(denoise(striped), truth) - 1.2


@pytest.mark.parametrize("kind", ["every other row", "a third of all values"])
def test_a_cube_that_is_full_of_gaps(kind):
    missing = torch.rand(CLEAN.shape) < 0.33
    if kind == "every other row":
        missing[:] = (torch.arange(64) % 2 == 0)[:, None]
    x, truth = (cube.masked_fill(missing, torch.nan) for cube in (NOISY, CLEAN))
    assert psnr(denoise(x), truth) > 28


@pytest.mark.parametrize("value", [65535, -3e38])
def test_a_hot_pixel_does_not_spoil_its_band(value):
    x, truth = NOISY.clone(), CLEAN.clone()
    x[3, 5, 5], truth[3, 5, 5] = value, torch.nan
    assert psnr(denoise(x)[3:4], truth[3:4]) > psnr(denoise(NOISY)[3:4], truth[3:4]) - 3


def test_an_undeclared_border_of_zeros_is_left_alone():
    missing = gaps("border")
    found = denoise(NOISY.masked_fill(missing, 0))
    assert found.equal(denoise(NOISY.masked_fill(missing, torch.nan)).nan_to_num())


@pytest.mark.parametrize("pipeline", ["default", "paper"])
@pytest.mark.parametrize("value", [0.0, 7.0, torch.nan])
def test_a_cube_with_nothing_in_it(value, pipeline):
    x = torch.full((5, 9, 9), value)
    x[0] += 1
    assert_close(denoise(x, pipeline=pipeline), x, equal_nan=True, rtol=0, atol=0)


def test_dead_and_constant_bands_are_harmless():
    x, live = NOISY.clone(), [c for c in range(30) if c not in (0, 11, 12)]
    x[0], x[11], x[12] = 0, 0, 65535
    found = denoise(x)
    assert found[[0, 11, 12]].equal(x[[0, 11, 12]])
    assert psnr(found[live], CLEAN[live]) > psnr(denoise(NOISY[live]), CLEAN[live]) - 0.2


@pytest.mark.parametrize("bands", [1, 3, 30])
def test_a_clean_cube_comes_back(bands):
    bars = torch.rand(bands, 1, 9).repeat_interleave(8, 2).expand(-1, 64, -1)
    for clean in (coloured_balls(bands, 64, 72), bars):
        assert psnr(denoise(clean), clean) > 48


@pytest.mark.parametrize("sigma", [0.02, 0.1])
def test_a_small_object_with_a_rare_spectrum_survives(sigma):
    clean, mark = coloured_balls(60, 200, 200), 1.2 * sigma * torch.randn(60)
    clean[:, 100:103, 50:53] += mark[:, None, None]
    found = denoise(noisy(clean, sigma=sigma))
    error = (found - clean)[:, 100:103, 50:53].mean((1, 2))
    assert (error @ mark / (mark @ mark)).abs() < 0.25


def test_a_given_rank_and_sigma_are_used():
    centred = denoise(NOISY, rank=2).double().flatten(1)
    assert torch.linalg.matrix_rank(centred - centred.mean(1, keepdim=True), rtol=1e-5) == 2
    assert psnr(denoise(NOISY, sigma=0.1), CLEAN) > 35
    assert psnr(denoise(NOISY, sigma=[1e-4] * 30), NOISY) > 60


@pytest.mark.parametrize("pipeline", ["default", "paper"])
def test_tiles_have_no_seams(monkeypatch, pipeline):
    whole = denoise(NOISY[::3], pipeline=pipeline)
    monkeypatch.setattr(stacks, "_CPU_TILE", 25)
    assert_close(denoise(NOISY[::3], pipeline=pipeline), whole, rtol=0, atol=1e-5)


def test_the_networks_have_the_papers_depths():
    model = DPLRTF()
    assert [len(net.stack.layers) for net in (model.net_a, model.net_b)] == [8, 17]


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (NOISY[0], {}, r"x of shape \(64, 72\) must be"),
        (NOISY, {"rank": 31}, "rank must be from 1 to"),
        (NOISY, {"rank": 0}, "rank must be from 1 to"),
        (NOISY, {"sigma": -1}, "sigma must be"),
        (NOISY, {"sigma": [1, 2]}, "one for each band"),
        (NOISY, {"pipeline": "best"}, "pipeline must be"),
    ],
)
def test_bad_input(x, options, message):
    with pytest.raises(ValueError, match=message):
        denoise(x, **options)


def real(data, name):
    return unit_bands(torch.from_numpy(hsifast.io.read_cube(data / name).data).float())


@pytest.mark.parametrize(("stripes", "least"), [(False, 37.5), (True, 36.8)])
def test_jasper_ridge(data, stripes, least):
    clean = real(data, "remote/jasperRidge2_R198.mat")
    assert psnr(denoise(noisy(clean, stripes=stripes)), clean) > least


@pytest.mark.parametrize(("sigma", "least"), [(0.02, 45), (0.3, 32)])
def test_a_natural_scene(data, sigma, least):
    clean = torch.nn.functional.avg_pool2d(real(data, "cave/stuffed_toys_ms"), 2)
    assert psnr(denoise(noisy(clean, sigma=sigma, stripes=True)), clean) > least


def test_a_real_clean_cube_comes_back(data):
    clean = real(data, "cave/balloons_ms")[:, 128:384, 128:384]
    assert psnr(denoise(clean), clean) > 48
