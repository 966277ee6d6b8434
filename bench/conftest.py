"""The options of `python -m bench`, and its closing tables."""

import time
from collections.abc import Callable
from pathlib import Path

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor

from bench import report
from bench.harness import (
    BOTH,
    COMPILED,
    CUPY,
    FORWARD,
    Problem,
    Results,
    Row,
    Setup,
    measure,
    settle_allocator,
)
from hsifast import metrics

_RESULTS = pytest.StashKey[Results]()
_QUALITY = pytest.StashKey[dict[str, dict[str, dict[str, str]]]]()  # by job, scene and method
_SECONDS_WORTH_REPEATING = 2


def _shape(text: str) -> tuple[int, ...]:
    samples, bands, height, width = map(int, text.split("x"))
    return samples, bands, height, width


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("hsifast").addoption
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--shape", type=_shape, action="append", help="NxCxHxW; repeat it for several")
    add("--dtype", choices=["float32", "float64", "float16", "bfloat16"], default="float32")
    add("--channels-last", action="store_true", help="lay the cubes out with their bands last")
    add("--all-gradients", action="store_true", help="also train the mask and the coefficients")
    add("--no-compile", action="store_true", help="leave out the torch.compile contenders")
    add("--cave", type=Path, action="append", default=[], help="a CAVE scene's folder of PNG files")
    add("--jasper", type=Path, help="the Jasper Ridge cube, for denoising beside those scenes")
    add("--mask", type=Path, help="the 256x256 mask for reconstructing those scenes")


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_RESULTS] = {}
    config.stash[_QUALITY] = {}
    settle_allocator()


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "contender" not in metafunc.fixturenames:
        return
    option, module = metafunc.config.option, metafunc.module
    contenders = [
        name
        for name in module.CONTENDERS
        if not (option.no_compile and name.startswith(COMPILED))
        and not (name == CUPY and option.device != "cuda")
    ]
    shapes = option.shape or module.SHAPES
    metafunc.parametrize("shape", shapes, ids=lambda shape: "x".join(map(str, shape)))
    metafunc.parametrize("passes", [FORWARD, BOTH], ids=["inference", "training"])
    metafunc.parametrize("contender", contenders, ids=lambda name: name.replace(" ", "_"))


@pytest.fixture
def setup(request: pytest.FixtureRequest, shape: tuple[int, ...]) -> Setup:
    option = request.config.option
    torch.manual_seed(0)
    dtype = getattr(torch, option.dtype)
    return Setup(shape, option.device, dtype, option.channels_last, option.all_gradients)


@pytest.fixture
def race(
    request: pytest.FixtureRequest,
    benchmark: BenchmarkFixture,
    shape: tuple[int, ...],
    passes: str,
    contender: str,
) -> Callable[[Problem], None]:
    """Times this test's contender, for the row that the test's function is named after."""

    def run(problem: Problem) -> None:
        operator = request.function.__name__.removeprefix("bench_")
        targets = problem.targets[passes]
        row = request.config.stash[_RESULTS].setdefault((operator, shape, passes), Row(targets))
        row.timings[contender] = measure(benchmark, problem, contender, passes)

    return run


@pytest.fixture
def record(
    request: pytest.FixtureRequest, benchmark: BenchmarkFixture
) -> Callable[[str, str, Callable[[], Tensor], Tensor], None]:
    """Times a whole job, and notes its PSNR under a scene and a method."""

    def run(scene: str, method: str, job: Callable[[], Tensor], truth: Tensor) -> None:
        start = time.perf_counter()
        score = metrics.psnr(job().cpu(), truth)
        seconds = time.perf_counter() - start
        if seconds < _SECONDS_WORTH_REPEATING:
            benchmark.pedantic(lambda: job().cpu(), rounds=3)  # type: ignore[no-untyped-call]
            assert benchmark.stats is not None
            seconds = benchmark.stats.stats.median
        table = request.config.stash[_QUALITY].setdefault(request.function.__name__, {})
        table.setdefault(scene, {})[method] = f"{score:.2f} ({seconds:.2f})"

    return run


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    config = terminalreporter.config
    on_gpu = config.option.device == "cuda"
    where = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    lines = ["", f"torch {torch.__version__}, {where}, {config.option.dtype}, median times"]
    if config.stash[_RESULTS]:
        lines += ["", *report.table(config.stash[_RESULTS], on_gpu)]
        lines += report.solver_table(config.stash[_RESULTS])
    for scenes in config.stash[_QUALITY].values():
        lines += ["", *report.grid("PSNR, dB (seconds)", scenes)]
    terminalreporter.write("\n".join(lines) + "\n")
