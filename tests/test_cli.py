import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import loadmat, savemat

import hsifast
from hsifast import preview
from hsifast.cli import main
from hsifast.scenes import coloured_balls
from tests.sample_files import save_v73

BANDS = 6
pytestmark = pytest.mark.filterwarnings("ignore::hsifast.reconstruction.CameraWarning")


@pytest.fixture
def capture(tmp_path, monkeypatch):
    """A snapshot in counts and its mask, also saved in the working folder."""
    monkeypatch.chdir(tmp_path)
    mask = torch.rand(20, 24).round()
    y = (hsifast.cassi_forward(coloured_balls(BANDS, 20, 24), mask) * 1000).round()
    np.save("y.npy", y)
    np.save("mask.npy", mask)
    return y.numpy(), mask.numpy()


def run(snapshot="y.npy", mask="mask.npy", *options, output="cube.npy"):
    return main(["reconstruct", snapshot, "--mask", mask, "-o", output, "--device=cpu", *options])


def test_outputs_hold_what_the_function_returns(capture, capsys):
    expected = hsifast.reconstruct(*(torch.from_numpy(a).double() for a in capture)).float().numpy()
    assert run() == 0
    assert "300/300" in capsys.readouterr().err
    np.testing.assert_array_equal(np.load("cube.npy"), expected)

    options = ["--preview=picture.PNG", "--wavelengths", "450", "650", "-q"]
    assert run("y.npy", "mask.npy", *options, output="cube.mat") == 0
    assert capsys.readouterr() == ("", "")
    saved = loadmat("cube.mat")
    np.testing.assert_array_equal(saved["cube"], expected.transpose(1, 2, 0))
    assert saved["wavelengths"].tolist() == [[450, 490, 530, 570, 610, 650]]
    with Image.open("picture.PNG") as picture:
        assert picture.size == (24, 20)


def test_files_as_users_save_them_give_the_same_cube(capture):
    y, mask = capture
    bands = np.stack([mask] * BANDS)
    on_sensor = hsifast.shear(torch.from_numpy(bands)).numpy()
    extras = {"note": "lab 3", "exposure": 0.5, "nm": np.arange(6.0), "logo": np.ones((5, 5))}
    savemat("extras.mat", {"meas": y.astype(np.uint16), **extras}, do_compression=True)
    savemat("both.mat", {"meas": y.astype(float), "mask": mask.astype(bool), **extras})
    savemat("struct.mat", {"data": {"y": y, "code": mask}})
    savemat("mask3d.mat", {"mask_3d": bands.transpose(1, 2, 0)})
    savemat("shifted.mat", {"mask_3d_shift": on_sensor.transpose(1, 2, 0)})
    save_v73("v73.mat", {"y": y, "mask": mask})
    np.save("big endian é.npy", np.asfortranarray(y[None].astype(">i4")))
    np.save("bands_first.npy", bands)
    Path("UPPER.MAT").write_bytes(Path("extras.mat").read_bytes())

    assert run() == 0
    expected = np.load("cube.npy")
    for files in [
        ("extras.mat", "mask.npy"),
        ("both.mat", "both.mat"),
        ("struct.mat", "struct.mat"),
        ("v73.mat", "v73.mat"),
        ("UPPER.MAT", "mask3d.mat"),
        ("y.npy", "shifted.mat"),
        ("big endian é.npy", "bands_first.npy"),
    ]:
        assert run(*files, output="again.npy") == 0, files
        np.testing.assert_array_equal(np.load("again.npy"), expected, str(files))


def test_ambiguity_is_listed_and_can_be_settled(capture, capsys):
    savemat("two.mat", {"day": capture[0], "night": capture[0] * 0})
    assert run("two.mat") == 1
    message = capsys.readouterr().err
    assert all(word in message for word in ("'day' 20x34", "'night' 20x34", "--variable"))
    assert run("two.mat", "mask.npy", "--variable=night") == 0
    assert not np.load("cube.npy").any()


@pytest.mark.parametrize(
    ("arguments", "output", "message"),
    [
        (["missing.mat"], "cube.npy", "missing.mat"),
        (["cut.mat"], "cube.npy", "cut.mat is damaged"),
        (["empty.npy"], "cube.npy", "empty.npy is damaged"),
        (["pickled.npy"], "cube.npy", "pickled.npy is damaged"),
        (["nan.npy"], "cube.npy", "NaN or infinite at 1 of"),
        (["y.txt"], "cube.npy", "y.txt must be a .mat, .npy"),
        (["mask.npy", "y.npy"], "cube.npy", "('mask' 20x24) fits a mask in y.npy ('y' 20x34)"),
        (["y.npy", "mask.npy", "--bands=5"], "cube.npy", "by 2 x (5 - 1)"),
        (["y.npy", "mask.npy", "--step=0"], "cube.npy", "pass --bands"),
        (["y.npy", "mask.npy", "--variable=x"], "cube.npy", "named 'x'"),
        (["y.npy", "mask.npy", "--device=gpu"], "cube.npy", "cannot use --device gpu"),
        (["y.npy", "mask.npy", "--preview=p.pdf"], "cube.npy", "p.pdf must be a .png"),
        (["y.npy", "mask.npy", "--preview=no/p.png"], "cube.npy", "cannot write no/p.png"),
        ([], "./mask.npy", "mask.npy is an input"),
        ([], "no/cube.npy", "cannot write no/cube.npy"),
        ([], "cube.gif", "cube.gif must be a .mat, .npy"),
    ],
)
def test_errors_are_one_line_and_change_no_file(capture, capsys, arguments, output, message):
    savemat("cut.mat", {"y": capture[0]})
    Path("cut.mat").write_bytes(Path("cut.mat").read_bytes()[:400])
    Path("empty.npy").touch()
    Path("y.txt").touch()
    Path("cube.npy").write_text("earlier work")
    np.save("pickled.npy", np.array([{}]))
    capture[0][2, 3] = np.nan
    np.save("nan.npy", capture[0])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert run(*arguments, output=output) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_ctrl_c_leaves_no_file(capture, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("hsifast.models.low_rank_tv.tv_step_", interrupt)
    assert run("y.npy", "mask.npy", "--preview=p.png") == 130
    assert sorted(path.name for path in Path().iterdir()) == ["mask.npy", "y.npy"]


@pytest.mark.parametrize("nm", [preview.STANDARD_WAVELENGTHS, np.linspace(700, 400, 31)])
def test_true_colour(nm):
    def colour(spectrum):
        return preview.linear_rgb(spectrum[:, None, None], nm)[0, 0]

    np.testing.assert_allclose(colour(np.ones_like(nm)), 1)
    assert [colour(abs(nm - peak) < 15).argmax() for peak in (620, 535, 460)] == [0, 1, 2]


@pytest.mark.parametrize("nm", [None, np.array([900.0, 1000, 1100])])
def test_false_colour_puts_the_last_band_in_red(nm):
    assert preview.linear_rgb(np.arange(3.0)[:, None, None], nm).tolist() == [[[2, 1, 0]]]


def test_demo(tmp_path, capsys):
    assert main(["demo", "-o", str(tmp_path / "demo.png")]) == 0
    out = capsys.readouterr().out
    assert float(out.split("PSNR: ")[1].split()[0]) > 33
    assert out.count("x faster") == 4
    with Image.open(tmp_path / "demo.png") as picture:
        assert picture.size == (256 + 310 + 256, 256)


def test_info(capsys):
    assert main(["info"]) == 0
    assert f"cpu:    {hsifast.ops.extension.native.cpu_level()} kernels" in capsys.readouterr().out


def test_help_does_not_load_torch():
    command = [sys.executable, "-X", "importtime", "-m", "hsifast", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "reconstruct" in result.stdout
    assert "torch" not in result.stderr
