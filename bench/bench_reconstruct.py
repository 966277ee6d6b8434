"""Our two methods and GAP-TV on CAVE scenes: 256x256, the last 28 bands, and step 2."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import Tensor

import hsifast
from bench.bench_denoise import Record
from bench.cassi_peers import VIEWS
from hsifast import simulation
from hsifast.io import read_cube


def read_cave_scene(folder: Path) -> Tensor:
    return torch.nn.functional.avg_pool2d(torch.from_numpy(read_cube(folder).data[-28:]) / 65535, 2)


def gap_tv(y: Tensor, mask: Tensor) -> Tensor:
    """As it is commonly run, on the CPU: accelerated, with scikit-image's Chambolle TV."""
    restoration = pytest.importorskip("skimage.restoration")
    y, mask = y.cpu()[None], mask.cpu()
    x, target = VIEWS.adjoint(y, mask), torch.zeros_like(y)
    norm = VIEWS.forward(mask.expand_as(x), mask)
    for _ in range(100):
        predicted = VIEWS.forward(x, mask)
        target += y - predicted
        x += VIEWS.adjoint((target - predicted) / norm, mask)
        smooth = restoration.denoise_tv_chambolle(x[0].numpy(), 0.3, max_num_iter=5, channel_axis=0)
        x = torch.from_numpy(smooth)[None]
    return x[0]


METHODS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "DTLP": partial(hsifast.reconstruct, method="dtlp"),
    "low-rank TV": partial(hsifast.reconstruct, method="tv"),
    "GAP-TV": gap_tv,
}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    metafunc.parametrize("folder", metafunc.config.option.cave, ids=lambda folder: folder.name)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sigma", [0, 0.1])
def bench_reconstruct(
    pytestconfig: pytest.Config, record: Record, folder: Path, sigma: float, method: str
) -> None:
    option = pytestconfig.option
    assert option.mask, "--cave needs --mask"
    scene, mask = read_cave_scene(folder), torch.from_numpy(read_cube(option.mask).data[0])
    y = simulation.noisy(hsifast.cassi_forward(scene, mask)[None], sigma=sigma)[0]
    job = partial(METHODS[method], y.to(option.device), mask.to(option.device))
    record(f"{folder.name}, sigma {sigma}", method, job, scene)
