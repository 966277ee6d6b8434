"""Every example in the docs runs."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.io import savemat

import hsifast
from hsifast.cli import main
from hsifast.cli.options import parser
from hsifast.io import write_cube
from hsifast.scenes import coloured_balls
from hsifast.training import loop

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    found = (re.match(r"(?:hsifast|torchrun .* -m hsifast) (.*)", line) for line in lines)
    return [shlex.split(match[1], comments=True) for match in found if match]


def pages_with(examples):
    return pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda p: p.name)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pages_with(lambda page: blocks(page, "python"))
def test_python(page, request):
    names = {}
    for example in blocks(page, "python"):
        if "import deepinv" in example:
            request.getfixturevalue("deepinv")
        exec(example, names)


@pages_with(commands)
def test_commands(page, monkeypatch):
    monkeypatch.setattr(loop, "_VALIDATION_EXAMPLES", 1)
    scene, mask = coloured_balls(28, 32, 32), torch.rand(32, 32).round()
    Path("my_cubes").mkdir()
    for name in ("clean.mat", "noisy.hdr", "my_cubes/one.mat"):
        write_cube(name, scene.numpy())
    savemat("mask.mat", {"mask": mask.numpy()})
    savemat("snapshot.mat", {"y": hsifast.cassi_forward(scene, mask).numpy()})
    for number, command in enumerate(commands(page)):
        if any("DATA" in word for word in command):  # the tests of real scenes have these figures
            parser().parse_args(command)
            continue
        briefly = ["--steps=1", "--batch=1", "--patch", "8", "8", f"-o{number}.safetensors"]
        assert main(command + briefly * (command[0] == "train")) == 0, command


def test_the_rows_of_the_migration_table():
    z, phi, y = torch.rand(2, 4, 3, 9), torch.rand(2, 4, 3, 9), torch.rand(2, 3, 9)
    alpha, norm = torch.rand(2, 1, 1), phi.square().sum(1)
    dauhst = z + phi * ((y - (z * phi).sum(1)) / (alpha + norm))[:, None]
    found = hsifast.cassi_project(z, y, phi, mu=alpha, norm=norm, step=0)
    torch.testing.assert_close(found, dauhst)
    x, sheared = np.random.default_rng(0).random((2, 3, 9, 4))
    found = hsifast.cassi_forward(x.transpose(2, 0, 1), sheared.transpose(2, 0, 1), step=0)
    np.testing.assert_allclose(found, (x * sheared).sum(2))
