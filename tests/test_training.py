"""`hsifast train`, and the files of weights."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from scipy.io import savemat
from torch.testing import assert_close

import hsifast
from hsifast.cli import main
from hsifast.models import DPLRTF, DTLP, weights
from hsifast.scenes import coloured_balls
from hsifast.training import loop, recipes, scenes

SMALL = {
    "dtlp": ["--set=phases=2", "--set=features=16", "--set=rank=2", "--patch", "12", "16"],
    "dplrtf": ["--set=width_a=16", "--set=width_b=4", "--patch", "12", "16"],
}


@pytest.fixture(autouse=True)
def _cubes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("cubes").mkdir()
    for seed in range(3):
        cube = coloured_balls(6, 20, 28, seed=seed).permute(1, 2, 0).numpy()
        savemat(f"cubes/{seed}.mat", {"rad": 4000 * cube, "rgb": cube[..., :3]})
    Path("cubes/README.txt").touch()


def command(model, output, *options):
    common = ["--data=cubes", "--steps=4", "--batch=2", "--device=cpu"]
    return ["train", model, "-o", f"{output}.safetensors", *SMALL[model], *common, *options]


def tensors(name):
    return load_file(f"{name}.safetensors")


@pytest.mark.parametrize("model", ["dtlp", "dplrtf"])
@pytest.mark.parametrize("recipe", ["paper", "shipped"])
def test_a_run_in_pieces_ends_where_an_unbroken_one_does(model, recipe, capsys):
    options = [f"--recipe={recipe}", "-q", *["--pool=2"] * (model == "dtlp")]
    options += [] if hasattr(torch.optim, "Muon") else ["--optimizer=adam"]
    assert main(command(model, "whole", *options)) == 0
    for _ in range(4 if model == "dtlp" else 8):
        assert main(command(model, "pieces", *options, "--time-limit=0")) == 0
    assert_close(tensors("pieces"), tensors("whole"), rtol=0, atol=0)
    assert capsys.readouterr() == ("", "")


def test_a_torch_without_muon_says_what_to_do(monkeypatch, capsys):
    monkeypatch.delattr(torch.optim, "Muon", raising=False)
    assert main(command("dtlp", "w", "--optimizer=muon", "--set=features=16")) != 0
    assert "--optimizer adam" in capsys.readouterr().err


def test_a_killed_run_resumes():
    program = "import sys, hsifast.cli, hsifast.training.loop as loop; "
    program += "loop._SECONDS_PER_CHECKPOINT = 0; hsifast.cli.main(sys.argv[1:])"
    arguments = command("dtlp", "killed", "--steps=60", "-q")
    with subprocess.Popen([sys.executable, "-c", program, *arguments]) as process:
        while not Path("killed.dtlp.checkpoint").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGKILL)
    assert not Path("killed.safetensors").exists()
    assert main(arguments) == main(command("dtlp", "whole", "--steps=60", "-q")) == 0
    assert_close(tensors("killed"), tensors("whole"))


def test_two_processes_train_as_one_does():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--standalone", "--local-addr=127.0.0.1", "-m", "hsifast"]
    result = subprocess.run(
        [*torchrun, *loopback, *command("dplrtf", "two")],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Wrote two.safetensors") == 1
    assert main(command("dplrtf", "one", "--workers=1")) == 0
    assert_close(tensors("two"), tensors("one"), rtol=0, atol=2e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_dtlp_learns_and_its_weights_reconstruct(precision, capsys):
    options = ["--steps=50", "--learning-rate=2e-3", f"--precision={precision}"]
    assert main(command("dtlp", "w", *options)) == 0
    figures = [float(part.split()[0]) for part in capsys.readouterr().out.split("validation: ")[1:]]
    assert len(figures) == 10
    assert figures[-1] > figures[0] + 2
    scene, mask, model = (
        coloured_balls(6, 20, 28),
        torch.rand(20, 28).round(),
        DTLP.load("w.safetensors"),
    )
    cube = hsifast.reconstruct(hsifast.cassi_forward(scene, mask), mask, model=model)
    untrained = hsifast.reconstruct(
        hsifast.cassi_forward(scene, mask), mask, model=DTLP(**model.config)
    )
    assert hsifast.metrics.psnr(cube, scene) > hsifast.metrics.psnr(untrained, scene) + 2


def test_one_network_can_be_trained_from_other_weights():
    assert main(command("dplrtf", "first", "-q")) == 0
    again = ["train", "dplrtf", "-o", "second.safetensors", "--init=first.safetensors"]
    assert main([*again, "--network=b", "--data=cubes", "--steps=1", "--batch=1", "-q"]) == 0
    changed = {
        k[:5] for k, value in tensors("second").items() if not value.equal(tensors("first")[k])
    }
    assert changed == {"net_b"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--batch=4"], "w.dtlp.checkpoint belongs to a training with batch 2, not 4"),
        (["--set=depth=3"], "unexpected keyword argument 'depth'"),
        (["--data=cubes/0.mat"], "cubes/0.mat"),
        (["-o", "no/w.safetensors"], "cannot write no/w.safetensors"),
        (["-o", "w.pt"], "must be a .safetensors file"),
        (["-o", "x.safetensors", "--learning-rate=1e30"], "training diverged"),
    ],
)
def test_errors_leave_the_weights_alone(options, message, capsys):
    assert main(command("dtlp", "w", "-q")) == 0
    before = Path("w.safetensors").read_bytes()
    assert main(command("dtlp", "w", "-q", *options)) == 1
    assert message in capsys.readouterr().err
    assert Path("w.safetensors").read_bytes() == before


def test_the_papers_schedule():
    recipe = recipes.PLANS["paper", "dtlp"].recipe
    assert [recipe.rate(step) for step in (0, 9999, 10_000)] == pytest.approx([1e-4, 1e-4, 0.95e-4])


def test_generated_scenes_are_varied_and_repeat():
    training, _ = scenes.generated()
    cubes = [training.draw(np.random.default_rng(seed), 28, 200, 400) for seed in (*range(6), 0)]
    assert cubes[0].equal(cubes[-1])
    for cube in cubes:
        assert cube.shape == (28, 200, 400)
        assert 0 <= cube.min() < 0.2 * cube.max() < 0.8
        assert hsifast.mode3_svd(cube, 3).values[2] > 1e-4 * cube.norm()
    assert any(cube.median() < 0.05 * cube.max() for cube in cubes)  # a dark background


def test_training_needs_no_data(monkeypatch):
    monkeypatch.setattr(loop, "_VALIDATION_EXAMPLES", 1)
    assert (
        main(["train", "dplrtf", "-o", "w.safetensors", *SMALL["dplrtf"], "--steps=1", "--batch=1"])
        == 0
    )
    cube = torch.rand(5, 16, 16)
    assert hsifast.denoise(cube, model=DPLRTF.load("w.safetensors")).isfinite().all()


def test_weights_hold_their_configuration():
    model = DTLP(4, phases=2, features=6, data_step="projection", momentum=True, levels=1)
    model.save("w.safetensors")
    state = torch.random.get_rng_state()
    loaded = DTLP.load("w.safetensors")
    assert torch.random.get_rng_state().equal(state)
    assert loaded.config == model.config
    assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_files_that_are_not_our_weights():
    def described(**description):
        save_file({"x": torch.ones(1)}, "w", {"hsifast": json.dumps(description)})

    for write, message in [
        (lambda: torch.save({"x": torch.ones(1)}, "w"), "w is damaged, or was not written by"),
        (lambda: save_file({"x": torch.ones(1)}, "w"), "w is damaged, or was not written by"),
        (lambda: DPLRTF().save("w"), "w holds DP-LRTF weights, not DTLP weights"),
        (lambda: described(format=2, holds="DTLP weights"), "needs a newer hsifast"),
        (lambda: described(format=1, holds="DTLP weights", config={"bands": 2}), "does not fit"),
    ]:
        write()
        with pytest.raises(ValueError, match=message):
            DTLP.load("w")


def test_the_shipped_weights_are_small_and_are_those_of_their_recipe():
    files = list(Path(hsifast.__file__).with_name("weights").glob("*.safetensors"))
    assert len(files) == 2
    assert sum(file.stat().st_size for file in files) < 8e6
    cpu = torch.device("cpu")
    assert weights.shipped(DPLRTF, cpu).config == DPLRTF().config
    assert (
        weights.shipped(DTLP, cpu).config
        == DTLP(28, step=2, **recipes.PLANS["shipped", "dtlp"].model).config
    )
