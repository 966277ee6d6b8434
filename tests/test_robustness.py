"""The package inside real programs: forks, copies, long runs and interruptions."""

import copy
import gc
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch.utils.data import DataLoader

import hsifast
from hsifast.models import DPLRTF, DTLP
from hsifast.nn import CASSI, RTGB, DeepCP
from tests.all_cases import OPERATORS, case_of


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_dataloader_workers_after_a_fork():
    calls = [case_of(name, (2, 12, 64, 64), dtype=torch.float32).twins("cpu") for name in OPERATORS]
    expected = [native(*inputs) for native, _, inputs in calls]  # starts the parent's threads
    loader = DataLoader(
        range(len(calls)),
        batch_size=None,
        collate_fn=lambda i: calls[i][0](*calls[i][2]),
        num_workers=2,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert_close(list(loader), expected, rtol=0, atol=0)


def test_whole_jobs_from_several_threads():
    cubes, mask = list(torch.rand(4, 28, 24, 24)), torch.rand(24, 24)

    def jobs(cube):
        return hsifast.denoise(cube), hsifast.reconstruct(hsifast.cassi_forward(cube, mask), mask)

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(jobs, cubes)), list(map(jobs, cubes)))


def test_whole_jobs_ignore_the_default_dtype():
    cube, mask = torch.rand(28, 24, 24), torch.rand(24, 24)
    y = hsifast.cassi_forward(cube, mask)
    expected = hsifast.denoise(cube), hsifast.reconstruct(y, mask)
    torch.set_default_dtype(torch.float64)
    try:
        assert_close((hsifast.denoise(cube), hsifast.reconstruct(y, mask)), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def through_dtlp(model, x):
    camera = CASSI(x[0, 0], 4)
    return model(camera(x), camera, x / 2)


MODULES = {
    "CASSI": (lambda: CASSI(torch.rand(8, 9), 4, response=torch.rand(4), learnable=True), None),
    "RTGB": (lambda: RTGB(4), None),
    "DeepCP": (lambda: DeepCP(4, 2), None),
    "DTLP": (lambda: DTLP(4, phases=2, features=6), through_dtlp),
    "warm DTLP": (
        lambda: DTLP(4, phases=2, features=6, data_step="projection", warm=True),
        through_dtlp,
    ),
    "DPLRTF": (lambda: DPLRTF(width_a=4, width_b=4), lambda model, x: model(x[0])),
}


@pytest.mark.parametrize(("make", "run"), MODULES.values(), ids=MODULES)
def test_modules_survive_copies_and_moves(real_device, make, run):
    module, x, run = make(), torch.rand(2, 4, 8, 9), run or (lambda module, x: module(x))
    expected = run(module, x)
    for twin in (copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert run(twin, x).equal(expected)
    moved = run(module.to(real_device, torch.float64), x.to(real_device, torch.float64))
    assert_close(moved.cpu().float(), expected, rtol=1e-3, atol=1e-3)


def resident_bytes():
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096


def test_ten_thousand_calls_leak_nothing():
    calls = [case_of(name, dtype=torch.float32).twins("cpu", True) for name in OPERATORS]

    def run(rounds):
        for _ in range(rounds):
            for native, _, inputs in calls:
                out = native(*inputs)
                torch.autograd.grad(out, inputs, out)
        return resident_bytes(), len(gc.get_objects())

    before, after = run(100), run(10_000 // len(calls))
    assert after[0] - before[0] < 400_000  # 40 bytes a call
    assert after[1] - before[1] < 100


@pytest.mark.parametrize(
    "command", ["denoise in.npy -o out.hdr --preview p.png", "train dplrtf -o w.safetensors"]
)
def test_ctrl_c_stops_a_long_command_and_leaves_no_file(tmp_path, command):
    np.save(tmp_path / "in.npy", torch.rand(8, 1500, 1500))
    with subprocess.Popen(
        [sys.executable, "-m", "hsifast", *command.split(), "--device=cpu"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"0%" in process.stderr.read(20)  # the progress bar
        time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 130
    assert [path.name for path in tmp_path.iterdir()] == ["in.npy"]
