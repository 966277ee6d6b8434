"""Times one contender for one operator. An operator's file says what the contenders are."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pytest
import torch
from pytest_benchmark.fixture import BenchmarkFixture
from torch import Tensor

OURS, LITERAL, FLOOR, CUPY = "hsifast", "literal", "floor", "cupy"
FORWARD, BOTH = "forward", "forward+backward"
COMPILED = "compiled "  # before the name of a plain contender that goes through torch.compile

_GPU_CALLS_PER_WAIT = 20
_WARM_UP_CALLS, _MOST_WARM_UP_SECONDS = 12, 1.0
_TIMED_SECONDS, _FEWEST_ROUNDS = 0.3, 3


@dataclass(frozen=True)
class Setup:
    """The inputs that the command line asks for."""

    shape: tuple[int, ...]
    device: str
    dtype: torch.dtype
    channels_last: bool
    all_gradients: bool

    def rand(self, *shape: int) -> Tensor:
        tensor = torch.rand(shape, device=self.device).to(self.dtype)
        cube = self.channels_last and len(shape) == 4
        return tensor.contiguous(memory_format=torch.channels_last) if cube else tensor


@dataclass(frozen=True)
class Targets:
    """For the CPU."""

    over_plain: float = 0
    or_of_floor: float = 0  # this near to the floor, plain PyTorch need not be beaten
    over_literal: float = 0
    of_literal_memory: float | None = None


@dataclass
class Problem:
    """One operator on one set of inputs. Floors and targets are by pass."""

    inputs: Sequence[Tensor]
    trained: Sequence[Tensor]  # the inputs that get gradients
    contenders: Mapping[str, Callable[..., Any]]
    floors: Mapping[str, Sequence[Callable[[], object]]]
    targets: Mapping[str, Targets]
    # For solvers, whose results need not agree, and whose peers wait for the device.
    error: Callable[[Sequence[Any]], float] | None = None
    approximate: Collection[str] = ()  # contenders that are shown, but are not the one to beat


@dataclass
class Timing:
    seconds: float
    replayed_seconds: float | None = None
    peak_bytes: int = 0
    moved_bytes: int = 0
    error: float | None = None
    approximate: bool = False


@dataclass
class Row:
    targets: Targets
    timings: dict[str, Timing] = field(default_factory=dict)


Results = dict[tuple[str, tuple[int, ...], str], Row]  # by operator, shape and pass


def call_times(call: Callable[[], object], enough: Callable[[list[float]], bool]) -> list[float]:
    times: list[float] = []
    while not enough(times):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def warm_up(call: Callable[[], object]) -> float:
    """Returns the seconds of the quickest call. In a virtual machine, the first few can be slow."""
    return min(
        call_times(call, lambda t: len(t) >= _WARM_UP_CALLS or sum(t) >= _MOST_WARM_UP_SECONDS)
    )


def read_floor(cube: Tensor) -> Callable[[], object]:
    # As float32 words: a sum of half-precision values is bound by their conversion.
    words = torch.rand(cube.nbytes // 4, device=cube.device)
    return words.sum


def copy_floor(cube: Tensor) -> Callable[[], object]:
    source = cube.detach()
    warm = torch.zeros_like(source)
    return lambda: warm.copy_(source)


def measure(benchmark: BenchmarkFixture, problem: Problem, contender: str, passes: str) -> Timing:
    """Checks the contender's results against ours, and then times it."""
    device = problem.inputs[0].device
    for tensor in problem.trained:
        tensor.requires_grad_(passes == BOTH)
    if contender == FLOOR:
        floors = problem.floors[passes]
        return _time(benchmark, lambda: [floor() for floor in floors], device, replay=True)
    if contender.removeprefix(COMPILED) not in problem.contenders:
        pytest.skip("not a contender for this operator")
    if contender == CUPY and passes == BOTH:
        pytest.skip("CuPy has no autograd")

    call = _call(problem, contender, passes)
    found, expected = call(), _call(problem, OURS, passes)()
    error = problem.error(found) if problem.error else None
    if error is None:
        _check_agreement(contender, found, expected)
    moved_bytes = sum(tensor.nbytes for tensor in (*problem.inputs, *expected))
    if passes == BOTH:  # the results' gradients
        moved_bytes += sum(tensor.nbytes for tensor in expected[: -len(problem.trained)])
    del found, expected

    replay = contender == OURS or (contender not in (CUPY, LITERAL) and error is None)
    timing = _time(benchmark, call, device, replay=replay)
    timing.error, timing.approximate = error, contender in problem.approximate
    timing.moved_bytes = moved_bytes
    if contender not in (LITERAL, CUPY) or problem.targets[passes].of_literal_memory:
        timing.peak_bytes = _peak_bytes(call, device)
    return timing


def _check_agreement(contender: str, found: Sequence[Any], expected: Sequence[Tensor]) -> None:
    for theirs, right in zip(found, expected, strict=True):
        right = right.detach()
        error = (torch.as_tensor(theirs).detach() - right).double().norm() / right.double().norm()
        assert error < max(1e-2, 8 * torch.finfo(right.dtype).eps), f"{contender} is off by {error}"


def _all(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple) else [results]


def _call(problem: Problem, contender: str, passes: str) -> Callable[[], Sequence[Any]]:
    function, inputs = problem.contenders[contender.removeprefix(COMPILED)], problem.inputs
    if contender.startswith(COMPILED):
        torch.compiler.reset()
        function = torch.compile(function, fullgraph=True, dynamic=False)
    if contender == CUPY:
        cupy = pytest.importorskip("cupy")
        inputs = [cupy.from_dlpack(tensor) for tensor in inputs]
    if passes == FORWARD:
        return lambda: _all(function(*inputs))

    torch.manual_seed(0)
    grads = [torch.rand_like(out) for out in _all(problem.contenders[OURS](*inputs))]

    def forward_and_backward() -> Sequence[Tensor]:
        outs = _all(function(*inputs))
        shaped = [grad.reshape(out.shape) for grad, out in zip(grads, outs, strict=True)]
        return [*outs, *torch.autograd.grad(outs, problem.trained, shaped)]

    return forward_and_backward


def _time(
    benchmark: BenchmarkFixture, call: Callable[[], object], device: torch.device, *, replay: bool
) -> Timing:
    repeats = _GPU_CALLS_PER_WAIT if device.type == "cuda" else 1

    def timed() -> None:
        for _ in range(repeats):
            call()
        if device.type == "cuda":
            torch.cuda.synchronize()

    rounds = max(_FEWEST_ROUNDS, int(_TIMED_SECONDS / warm_up(timed)))
    benchmark.pedantic(timed, rounds=rounds)  # type: ignore[no-untyped-call]
    assert benchmark.stats is not None
    seconds = benchmark.stats.stats.median / repeats
    return Timing(seconds, _replayed_seconds(call) if replay and device.type == "cuda" else None)


def _replayed_seconds(call: Callable[[], object]) -> float:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call()  # lazy set-up must not happen in the capture
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(_GPU_CALLS_PER_WAIT):
            call()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    milliseconds = []
    for _ in range(9):
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        milliseconds.append(start.elapsed_time(end))
    return float(sorted(milliseconds)[4]) / 1e3 / _GPU_CALLS_PER_WAIT


def _peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """The most that PyTorch holds during the call, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        return torch.cuda.max_memory_allocated() - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        call()
    assert profile.kineto_results is not None
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak


def settle_allocator() -> None:
    """Puts glibc in the state of a long-running program, so that no contender gains by its turn.

    It keeps freed memory in proportion to the largest block that has been freed, up to 32 MB.
    """
    torch.empty((32 << 20) - (64 << 10), dtype=torch.uint8)
