"""Layers, models, adapters, metrics, readers and commands:   python -m bench.interfaces

Each runs on a tiny scene, an odd one, and one with ten times its pixels.
"""

import argparse
import ctypes
import os
import re
import subprocess
import tempfile
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch

from bench import report
from bench.harness import settle_allocator
from bench.interface_cases import CASES, Call, Case
from bench.survey import seconds
from hsifast.scenes import coloured_balls

SHAPES = (3, 8, 8), (28, 257, 311), (28, 813, 983), (28, 2571, 3109)


class Cost(NamedTuple):
    seconds: float
    plain_seconds: float | None
    peak_bytes: int


def _status(field: str, process: int | str = "self") -> int:
    found = re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def _finish(command: "subprocess.Popen[bytes]") -> int:
    """Its peak memory. A child's rusage would start from ours."""
    peak = 0
    while command.poll() is None:
        peak = max(peak, _status("VmHWM", command.pid))
        time.sleep(0.005)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)
    return peak


def _cost(ours: Call, *plain: Call) -> Cost:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = _status("VmRSS"), time.perf_counter()
    result = ours()
    command = isinstance(result, subprocess.Popen)
    peak = _finish(result) if command else _status("VmHWM") - before
    spent = time.perf_counter() - start
    del result
    if not command and spent < 1.5:
        spent = seconds(ours)
    return Cost(spent, min(map(seconds, plain), default=None), peak)


def _in_new_folder(case: Case, scene: torch.Tensor) -> Cost:
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        os.chdir(folder)
        return _cost(*case(scene.clone()))


def _row(name: str, costs: list[Cost]) -> list[str]:
    _, usual, large = costs
    cells = [name]
    for cost in costs:
        lead = f" ({cost.plain_seconds / cost.seconds:.2f}x)" if cost.plain_seconds else ""
        cells.append(f"{cost.seconds * 1e3:.{3 if cost.seconds < 0.01 else 0}f}{lead}")
    memory = f"{usual.peak_bytes / 1e6:.0f} to {large.peak_bytes / 1e6:.0f}"
    return [*cells, f"{large.seconds / usual.seconds:.1f}x", memory]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="a pattern for the names to keep")
    parser.add_argument("--larger", action="store_true", help="both scenes beyond the cache")
    options = parser.parse_args()
    wanted = partial(re.search, options.k)
    shapes = [SHAPES[0], *SHAPES[1 + options.larger :][:2]]
    warnings.simplefilter("ignore")
    settle_allocator()
    scenes = [coloured_balls(*shape) for shape in shapes]
    rows = [
        _row(name, [_in_new_folder(case, scene) for scene in scenes])
        for name, case in CASES.items()
        if wanted(name) and ("deepinv" not in name or find_spec("deepinv"))
    ]
    sizes = ["x".join(map(str, shape)) for shape in shapes]
    header = ["ms (over plain)", *sizes, "growth", "peak MB"]
    print("\n".join(report.markdown([header, *rows])))


if __name__ == "__main__":
    main()
