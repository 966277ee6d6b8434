from functools import partial

import pytest
import torch
from torch.testing import assert_close

import hsifast
from hsifast import cassi_forward, io
from hsifast.metrics import psnr
from hsifast.models.low_rank_tv import STEPS
from hsifast.scenes import coloured_balls

reconstruct = partial(hsifast.reconstruct, method="tv")


def capture(bands=12, size=(64, 80), **options):
    scene, mask = coloured_balls(bands, *size), torch.rand(size).round()
    return scene, mask, cassi_forward(scene, mask, **options)


@pytest.mark.parametrize(
    ("bands", "step", "dim", "mask_bands", "least"),
    [
        (28, 2, -1, 1, 29),
        (31, 1, -2, 1, 28.5),
        (8, -3, -1, 1, 33),
        (16, 0, -1, 16, 24),
        (90, 1, -1, 1, 22.5),
        (2, 2, -1, 1, 33),
        (1, 2, -1, 1, 33),
    ],
)
def test_any_camera(real_device, bands, step, dim, mask_bands, least):
    scene = coloured_balls(bands, 96, 112).to(real_device)
    mask = torch.rand(mask_bands, 96, 112).round().to(real_device)
    cube = reconstruct(cassi_forward(scene, mask, step=step, dim=dim), mask, step=step, dim=dim)
    assert cube.is_contiguous()
    assert cube.min() >= 0
    assert psnr(cube, scene) > least


@pytest.mark.parametrize(("gain", "mask_gain"), [(2.0**-80, 1), (2.0**80, 1), (4096, 256)])
def test_the_result_is_in_the_units_of_the_input(gain, mask_gain):
    _, mask, y = capture()
    assert reconstruct(y * gain, mask * mask_gain).equal(reconstruct(y, mask) * gain / mask_gain)


def test_any_real_dtype():
    _, mask, y = capture()
    counts = (y * 20).round()
    expected = reconstruct(counts, mask)
    assert reconstruct(counts.to(torch.uint8), mask.bool()).equal(expected)
    with torch.autocast("cpu"):
        assert reconstruct(counts.half().requires_grad_(), mask.double()).equal(expected)
    assert_close(reconstruct(counts.double(), mask), expected.double(), rtol=0, atol=0.05)


def test_noise_and_a_dark_level_are_found():
    scene, mask, y = capture()
    clean = psnr(reconstruct(y, mask), scene)
    assert psnr(reconstruct(y + 0.5, mask), scene) > clean - 0.3
    assert psnr(reconstruct(y + 0.1 * torch.randn_like(y), mask), scene) > clean - 4


def test_a_hot_pixel_does_not_blur_the_rest():
    scene, mask, y = capture(size=(160, 200))
    clean = psnr(reconstruct(y, mask)[:, 40:], scene[:, 40:])
    y[5, 100] = 30 * y.max()
    assert psnr(reconstruct(y, mask)[:, 40:], scene[:, 40:]) > clean - 0.5


def test_samples_of_a_batch_are_independent_and_progress_covers_them():
    (_, mask, y), (_, other_mask, other_y) = capture(), capture()
    seen = []

    def progress(steps):
        yield from steps
        seen.append(len(steps))

    ys, masks = torch.stack([y, 50 * other_y, 0 * y]), torch.stack([mask, other_mask, mask])
    cubes = reconstruct(ys, masks[:, None], progress=progress)
    assert cubes[0].equal(reconstruct(y, mask))
    assert cubes[1].equal(reconstruct(50 * other_y, other_mask))
    assert cubes[2].eq(0).all()
    assert seen == [3 * STEPS]
    assert reconstruct(ys[:0], mask).shape == (0, 12, 64, 80)


def test_bad_input():
    _, mask, y = capture()
    with pytest.raises(ValueError, match="lets no light through"):
        reconstruct(y, mask * 0)
    with pytest.raises(ValueError, match="method must be 'dtlp' or 'tv'"):
        reconstruct(y, mask, method="gap")
    with pytest.raises(ValueError, match=r"mask of shape \(63, 80\).*y of shape \(64, 102\)"):
        reconstruct(y, mask[1:])
    y[3, 4:6] = torch.nan
    with pytest.raises(ValueError, match="NaN or infinite at 2 of its pixels"):
        reconstruct(y, mask)


def read(path):
    return torch.from_numpy(io.read_cube(path).data[0])


def test_cave_scenes(data):
    from bench.bench_reconstruct import read_cave_scene

    mask = read(data / "cassi/mask256.mat")
    scenes = [read_cave_scene(folder) for folder in sorted((data / "cave").iterdir())]
    scores = [psnr(reconstruct(hsifast.cassi_forward(x, mask), mask), x) for x in scenes]
    assert len(scores) == 2
    assert sum(scores) / 2 > 30.7


@pytest.mark.parametrize("name", ["scene1", "scene3"])
def test_real_captures_have_no_bright_edges_and_no_speckle(data, name):
    cube = reconstruct(read(data / f"cassi/{name}.mat"), read(data / "cassi/mask660.mat"))
    grey = cube.mean(0)
    peak = grey.flatten().quantile(0.999)
    assert max(grey[:, :8].max(), grey[:, -8:].max()) < 0.15 * peak
    assert cube[:, 560:, 20:200].std() < 0.002 * peak  # black cloth
