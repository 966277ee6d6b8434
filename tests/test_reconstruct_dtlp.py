"""`reconstruct` with the shipped DTLP weights, and with others."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bench.bench_reconstruct import read_cave_scene
from hsifast import cassi_forward, reconstruct
from hsifast.cli import main
from hsifast.metrics import psnr
from hsifast.models import DTLP
from hsifast.nn import CASSI
from hsifast.reconstruction import CameraWarning
from hsifast.scenes import coloured_balls
from tests.test_dtlp import official_checkpoint
from tests.test_reconstruct import capture, read


@pytest.mark.parametrize("noise", [0, 0.2])
@pytest.mark.parametrize("kind", ["binary", "grey", "sparse", "by band"])
def test_it_beats_its_start_with_any_mask(real_device, kind, noise):
    scene, random = coloured_balls(28, 97, 130), torch.rand(97, 130)
    masks = {"binary": random.round(), "grey": random, "sparse": (random < 0.25).float()}
    mask = masks.get(kind, random.round() * torch.linspace(0.6, 1, 28)[:, None, None])
    y = cassi_forward(scene, mask)
    y, mask = (y + noise * torch.randn_like(y)).to(real_device), mask.to(real_device)
    cube = reconstruct(y, mask)
    assert cube.min() >= 0
    assert psnr(cube.cpu(), scene) > psnr(reconstruct(y, mask, method="tv").cpu(), scene) + 0.3


def test_any_direction_scale_and_dark_level():
    _, mask, y = capture(28, (33, 47))
    cube = reconstruct(y, mask, method="dtlp")
    assert reconstruct(y * 2.0**70, mask * 256).equal(cube * 2.0**62)
    assert_close(reconstruct(y.T, mask.T, dim=-2).mT, cube, rtol=0, atol=1e-3)
    assert_close(reconstruct(y.flip(1), mask.flip(1), step=-2).flip(2), cube, rtol=0, atol=1e-3)
    assert psnr(reconstruct(y + 0.3, mask), cube) > 32
    assert reconstruct(torch.stack([0 * y, y]), mask).equal(torch.stack([0 * cube, cube]))


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (5, 3)])
def test_tiny_images(size):
    cube = reconstruct(cassi_forward(torch.ones(28, *size)), torch.ones(size), bands=28)
    assert cube.shape == (28, *size)
    assert cube.isfinite().all()


@pytest.mark.parametrize(("bands", "step"), [(12, 2), (28, 1)])
def test_a_camera_that_the_weights_do_not_fit(bands, step):
    _, mask, y = capture(bands, (16, 16), step=step)
    message = f"for 28 bands and step 2, but this camera has {bands} and step {step}"
    with pytest.raises(ValueError, match=message):
        reconstruct(y, mask, step=step, method="dtlp")
    with pytest.warns(CameraWarning, match=message):
        assert reconstruct(y, mask, step=step).equal(reconstruct(y, mask, step=step, method="tv"))


@pytest.mark.parametrize("kind", ["signed", "a pattern for each band"])
def test_masks_that_are_not_one_aperture_default_to_tv(kind):
    mask = (
        torch.rand(16, 16).round() * 2 - 1 if kind == "signed" else torch.rand(28, 16, 16).round()
    )
    y = cassi_forward(coloured_balls(28, 16, 16), mask)
    with pytest.warns(CameraWarning, match="not negative, and alike in all bands"):
        assert reconstruct(y, mask).equal(reconstruct(y, mask, method="tv"))
    assert reconstruct(y, mask, method="dtlp").isfinite().all()


@pytest.mark.parametrize(
    "options",
    [{"momentum": True, "shared": True}, {"residual": True, "levels": 2}, {"warm": True}],
)
def test_every_variant_trains_every_weight(options):
    model = DTLP(4, phases=3, features=6, rank=2, data_step="projection", **options)
    scene, camera = torch.rand(2, 4, 9, 11), CASSI(torch.rand(9, 11), 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(2):  # layers that start at zero hide the others for a step
        optimizer.zero_grad()
        (model(camera(scene), camera, scene / 2) - scene).square().mean().backward()
        optimizer.step()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


def test_the_command_takes_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    _, mask, y = capture(5, (60, 50))
    np.save("y.npy", y)
    np.save("mask.npy", mask)
    state, own = official_checkpoint(), DTLP(5, phases=1, features=4)
    torch.save(state, "official.pth")
    torch.save({"epoch": 3, "net": state}, "nested.pkl")
    torch.save(own, "pickled.pth")
    own.save("own.safetensors")

    def run(*options):
        return main(
            ["reconstruct", "y.npy", "--mask=mask.npy", "-o", "x.npy", "--device=cpu", *options]
        )

    official = DTLP.from_official(state).float()
    for name, model in (
        ("official.pth", official),
        ("nested.pkl", official),
        ("own.safetensors", own),
    ):
        assert run(f"--weights={name}") == 0
        assert_close(
            torch.tensor(np.load("x.npy")), reconstruct(y, mask, model=model), rtol=1e-3, atol=1e-3
        )
    assert run("--weights=pickled.pth") == 1
    assert "pickled.pth is damaged, or holds more than tensors" in capsys.readouterr().err
    assert run() == 0
    assert "Note: the DTLP weights are for 28 bands" in capsys.readouterr().out


def test_cave_scenes(data):
    mask = read(data / "cassi/mask256.mat")
    scenes = [read_cave_scene(folder) for folder in sorted((data / "cave").iterdir())]
    scores = [psnr(reconstruct(cassi_forward(x, mask), mask), x) for x in scenes]
    assert sum(scores) / 2 > 32


def test_a_real_capture_has_no_bright_edges_and_no_speckle(data):
    cube = reconstruct(
        read(data / "cassi/scene1.mat")[300:], read(data / "cassi/mask660.mat")[300:]
    )
    grey = cube.mean(0)
    peak = grey.flatten().quantile(0.999)
    assert max(grey[:, :8].max(), grey[:, -8:].max()) < 0.15 * peak
    assert cube[:, 260:, 20:200].std() < 0.004 * peak  # black cloth
