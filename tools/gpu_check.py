"""Builds, tests, sanitizes and benchmarks the CUDA kernels, offline and within 8 minutes.

It needs torch, SciPy, safetensors, nvcc, cmake, ninja, pybind11, pytest, pytest-benchmark and
hypothesis, and uses CuPy if it is there. It installs nothing, and builds into the checkout.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "gpu"
SECONDS = 460  # for all stages, which leaves a stopped one time to report
SHARES = {"build": 1.0, "test": 0.45, "sanitize": 0.35, "bench": 1.0}  # of the time that is left

# What of the benchmarks fits in the time.
_BENCHED = "256x256"
_COMPILED = "compiled_reshapes and 5x28 and (project or hqs)"

Command = Sequence[str | Path]


def pytest_command(device: str, keywords: str = "") -> Command:
    # The other tests need the file readers, and have no kernels of their own.
    names = ["cassi_*", "cp", "svd*", "tv", "autograd", "errors", "gpu", "dtlp", "nn_cassi"]
    names += ["plans", "scores", "arrays", "denoise", "reconstruct*"]
    files = [str(path) for name in names for path in sorted(ROOT.glob(f"tests/test_{name}.py"))]
    selection = [*files, "-k", f"({device} {keywords}) and not real_cubes"]
    return [sys.executable, "-m", "pytest", "-q", "--tb=short", *selection]


def commands(stage: str, device: str) -> dict[str, Command]:
    """The stage's commands by name. They run side by side."""
    if stage == "build":
        options = [
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={ROOT / 'hsifast'}",
        ]
        script = 'cmake -GNinja -B "$0" "$@" && cmake --build "$0"'
        return {"build": ["sh", "-c", script, BUILD, *options]}
    if stage == "test":
        slow = "(compile or export or opcheck)"
        return {
            "test": pytest_command(device, f"and not {slow}"),
            "test-compile": pytest_command(device, f"and {slow}"),
        }
    if stage == "sanitize":
        tests = pytest_command(
            device,
            "and (any_shape or aligned or many_tiles or match_the_reference or larger_shapes)",
        )
        # Without PyTorch's pool, an overrun leaves its allocation.
        prefix = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "HSIFAST_EXAMPLES=10"]
        prefix += ["compute-sanitizer", "--error-exitcode=1", "--kernel-name", "kns=hsifast"]
        return {
            tool: [*prefix, f"--tool={tool}", *tests]
            for tool in ("memcheck", "racecheck", "synccheck")
        }
    options = [f"--device={device}"]
    options += ["--ignore=bench/bench_reconstruct.py", "--ignore=bench/bench_denoise.py"]
    options += ["-k", f"({_BENCHED}) and (not compiled or ({_COMPILED}))"]
    return {"bench": [sys.executable, "-m", "bench", *options]}


def finish(process: subprocess.Popen[bytes], deadline: float) -> str:
    try:
        return "FAILED" if process.wait(max(0, deadline - time.monotonic())) else "passed"
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)  # pytest then reports what it has
        with suppress(subprocess.TimeoutExpired):
            process.wait(4)
        return "OUT OF TIME"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def run_stage(stage: str, device: str, seconds: float, logs: Path) -> dict[str, tuple[str, float]]:
    start, processes = time.monotonic(), {}
    for name, command in commands(stage, device).items():
        with (logs / f"{name}.log").open("wb") as log:
            processes[name] = subprocess.Popen(
                command, cwd=ROOT, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
            )
    return {
        name: (finish(process, start + seconds), time.monotonic() - start)
        for name, process in processes.items()
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", help=f"any of {', '.join(SHARES)} (default: all)")
    parser.add_argument("--logs", type=Path, default=BUILD, help="a folder for the full output")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses without a GPU"
    )
    options = parser.parse_args()
    if unknown := set(options.stages) - set(SHARES):
        parser.error(f"unknown stages: {', '.join(unknown)}")
    stages = [stage for stage in SHARES if stage in options.stages or not options.stages]
    deadline = time.monotonic() + SECONDS

    import torch

    if options.device == "cuda":
        if not torch.cuda.is_available():
            parser.error("torch sees no GPU")
        major, minor = torch.cuda.get_device_capability()
        os.environ.setdefault("TORCH_CUDA_ARCH_LIST", f"{major}.{minor}")
    options.logs.mkdir(parents=True, exist_ok=True)

    rows, passed = [], True
    for stage in stages:
        share = 1.0 if stage == stages[-1] else SHARES[stage]
        seconds = share * (deadline - time.monotonic())
        for name, (verdict, spent) in run_stage(
            stage, options.device, seconds, options.logs
        ).items():
            lines = (options.logs / f"{name}.log").read_text(errors="replace").splitlines() or [""]
            shown = (
                [line for line in lines if line.startswith("|")]
                if verdict == "passed"
                else lines[-40:]
            )
            print(f"== {name}: {verdict}", *shown, sep="\n", flush=True)
            rows.append(f"{name:<14}{verdict:<13}{spent:5.0f} s  {lines[-1][:70]}")
            passed &= verdict == "passed"
        if stage == "build" and not passed:
            break
    print("", *rows, sep="\n")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
