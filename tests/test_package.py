"""The build's choices, the first import, and memory."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from hsifast.ops import extension
from tests.emulator.build import clean_environment

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    ("wanted", "expected"),
    [
        ("", "75-real;80-real;90-real;100-real;120"),
        ("9.0", "90-real"),
        ("7.0 8.6;9.0a+PTX", "86-real;90"),
        ("Ampere", "80-real;86"),
        ("6.1", None),
        ("sm_90", None),
    ],
)
def test_cuda_architectures(tmp_path, wanted, expected):
    script = tmp_path / "script.cmake"
    script.write_text(f"""
        cmake_minimum_required(VERSION 3.24)
        include("{ROOT}/cmake/CudaArchitectures.cmake")
        hsifast_cuda_architectures(chosen "70;75;80;86;89;90;120;100;121" "{wanted}")
        message("${{chosen}}")""")
    command = ["cmake", "-P", script]
    result = subprocess.run(command, capture_output=True, text=True, env=clean_environment())
    if expected:
        assert result.stderr.strip() == expected
    else:
        assert result.returncode != 0
        assert "TORCH_CUDA_ARCH_LIST" in result.stderr


def test_first_use_may_be_inside_torch_compile():
    program = """
import torch, hsifast
f = torch.compile(lambda x: hsifast.cassi_forward(x, step=1), fullgraph=True, backend="aot_eager")
print(f(torch.ones(2, 1, 2)).tolist())"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.strip() == "[[1.0, 2.0, 1.0]]", result.stderr


def test_a_large_output_asks_for_huge_pages_even_if_partly_mapped():
    if not Path("/sys/kernel/mm/transparent_hugepage").exists():
        pytest.skip("no transparent huge pages")
    fresh = torch.empty(20 << 20)
    fresh[-4096:] = 0  # as when the allocator hands back the edge of an old block
    extension.output(fresh)
    middle = fresh[len(fresh) // 2].data_ptr()
    smaps = Path("/proc/self/smaps").read_text()
    areas = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", smaps, re.DOTALL | re.MULTILINE)
    (flags,) = (flags for start, end, flags in areas if int(start, 16) <= middle < int(end, 16))
    assert "hg" in flags.split()
