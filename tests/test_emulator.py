"""The emulator can fail, and what only it can show of the launches."""

import subprocess

import pytest
import torch

from hsifast.ops import extension
from tests.all_cases import case_of
from tests.cases import OPERATORS, Case, check_against_reference
from tests.emulator import build

PLANTED_BUGS = {
    "overrun": "heap-buffer-overflow",
    "shared_overrun": "heap-buffer-overflow",
    "misaligned_vector": "misaligned address",
    "missing_barrier": "wrong result",
    "early_reuse": "wrong result",
    "unset_shared_memory": "wrong result",
    "divergent_barrier": "divergent barrier",
    "divergent_shuffle": "divergent shuffle",
    "too_many_threads": "invalid configuration",
    "too_much_shared_memory": "invalid configuration",
    "empty_grid": "invalid configuration",
}


@pytest.mark.parametrize(("bug", "symptom"), PLANTED_BUGS.items())
def test_planted_bug_is_caught(bug, symptom):
    program = build.build() / "planted_bugs"
    environment = build.clean_environment() | {"ASAN_OPTIONS": "detect_leaks=0"}
    right, wrong = (
        subprocess.run([program, bug, form], capture_output=True, text=True, env=environment)
        for form in ("right", "wrong")
    )
    assert right.returncode == 0, right.stderr
    assert wrong.returncode != 0
    assert symptom in wrong.stderr


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("order", [build.FORWARD, build.REVERSE, build.SHUFFLED])
@pytest.mark.parametrize(
    ("layout", "dtype"), [("bands_last", torch.float64), ("contiguous", torch.float32)]
)
def test_blocks_that_take_several_strips(emulator, operator, order, layout, dtype):
    emulator.settings.order, emulator.settings.most_blocks = order, 3
    case = Case(operator, (2, 5, 3, 300), dtype=dtype, layouts=[layout])
    check_against_reference(case, "cpu")


@pytest.mark.parametrize(
    ("operator", "shape", "options"),
    [
        *((operator, (1, 28, 4, 256), {}) for operator in OPERATORS[1:4]),
        ("cassi_adjoint", (1, 28, 4, 310), {"step": 0, "mask": "NCHW"}),
        ("cassi_project", (1, 31, 8, 30), {"dim": -2, "step": 1}),
        ("cp_attention", (1, 3, 70, 72), {}),
        ("mode3_lowrank", (1, 20, 4, 50), {}),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_aligned_results_are_written_16_bytes_at_a_time(emulator, operator, shape, options, dtype):
    native, _, inputs = case_of(operator, shape, dtype=dtype, **options).twins("cpu")
    written = native(*inputs).nbytes
    assert 16 * emulator.record.wide_stores == written


@pytest.mark.parametrize("operator", OPERATORS)
def test_one_launch_each_way(emulator, operator):
    native, _, (first, *others) = Case(operator).twins("cpu")
    before = emulator.record.launches
    out = native(first.requires_grad_(), *others)
    assert emulator.record.launches == before + 1
    torch.autograd.grad(out, first, out)
    assert emulator.record.launches == before + 2


def test_launch_is_on_the_given_stream_and_the_tensors_device(emulator):
    x = torch.ones(1, 2, 3, 4)
    emulator.current_device.value = 5
    emulator.native.shear(*map(extension.capsule, (x, x.clone())), (0, -1), False, (1, 0xBEEF))
    assert (emulator.record.last_stream, emulator.record.last_device) == (0xBEEF, 0)
    assert emulator.current_device.value == 5
