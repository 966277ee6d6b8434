"""`hsifast.denoise` on real cubes with each band in [0, 1], beside FastHyDe if it is installed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest
import torch
from torch import Tensor

import hsifast
from hsifast import simulation

Record = Callable[[str, str, Callable[[], Tensor], Tensor], None]

_MOST_SIDE = 256


def _clean(path: Path) -> Tensor:
    cube = torch.from_numpy(hsifast.io.read_cube(path).data).float()
    shrink = max(1, min(cube.shape[1:]) // _MOST_SIDE)
    return simulation.unit_bands(torch.nn.functional.avg_pool2d(cube, shrink))


def fast_hyde(x: Tensor) -> Tensor:
    hyde = pytest.importorskip("hyde")
    return hyde.FastHyDe()(x.permute(1, 2, 0).clone(), normalize=False).permute(2, 0, 1)


METHODS: dict[str, Callable[[Tensor], Tensor]] = {
    "denoise": hsifast.denoise,
    "paper's pipeline": partial(hsifast.denoise, pipeline="paper"),
    "FastHyDe": fast_hyde,
}


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    option = metafunc.config.option
    paths = [option.jasper] if option.jasper else []
    paths += option.cave if metafunc.function is bench_denoise else []
    metafunc.parametrize("path", paths, ids=lambda path: path.stem)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("case", [1, 2])
@pytest.mark.parametrize("sigma", [0.02, 0.1, 0.3])
def bench_denoise(
    pytestconfig: pytest.Config, record: Record, path: Path, sigma: float, case: int, method: str
) -> None:
    if method != "denoise" and sigma != 0.1:
        pytest.skip("the others are slow, and one noise level shows them")
    clean = _clean(path)
    x = simulation.noisy(clean, sigma=sigma, stripes=case == 2).to(pytestconfig.option.device)
    record(f"{path.stem}, sigma {sigma}, case {case}", method, partial(METHODS[method], x), clean)


@pytest.mark.parametrize("rank", range(2, 12))
@pytest.mark.parametrize("case", [1, 2])
def bench_rank(
    pytestconfig: pytest.Config, record: Record, path: Path, case: int, rank: int
) -> None:
    clean = _clean(path)
    x = simulation.noisy(clean, stripes=case == 2).to(pytestconfig.option.device)
    record(
        f"{path.stem}, case {case}", f"rank {rank}", partial(hsifast.denoise, x, rank=rank), clean
    )
