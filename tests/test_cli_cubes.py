"""The commands that take a cube: denoise, simulate and score."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import hsifast
from hsifast.cli import main
from hsifast.io import read_cube, write_cube
from hsifast.scenes import coloured_balls
from hsifast.simulation import noisy
from tests.test_io import PLACED


@pytest.fixture(autouse=True)
def _clean_cube(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_cube("clean.tif", (coloured_balls(31, 64, 64).numpy() * 65535).astype(np.uint16))


def figure(name, text):
    return float(re.search(rf"{name} +([\d.]+)", text)[1])


@pytest.mark.parametrize("output", ["out.tif", "out.hdr", "out.mat"])
def test_denoise_keeps_what_the_file_says(output, capsys):
    counts = (noisy(coloured_balls(12, 40, 50)).numpy() * 1000).astype(np.int16)
    counts[:, :9, :7] = -9999
    write_cube("in.hdr", replace(PLACED, data=counts))
    assert main(["denoise", "in.hdr", "-o", output, "--preview=p.png", "--device=cpu"]) == 0
    assert "true colour" in capsys.readouterr().out
    found = read_cube(output)
    np.testing.assert_array_equal(found.data, hsifast.denoise(counts, nodata=-9999))
    np.testing.assert_allclose(found.wavelengths, PLACED.wavelengths)
    assert (found.nodata, found.transform) == (-9999, PLACED.transform)
    with Image.open("p.png") as picture:
        assert picture.getpixel((0, 0)) == (0, 0, 0)
        assert np.asarray(picture).mean() > 30


def test_denoise_says_what_npy_cannot_hold(capsys):
    write_cube("in.tif", PLACED)
    assert main(["denoise", "in.tif", "-o", "out.npy", "--rank=3", "--sigma=5"]) == 0
    assert (
        "cannot hold the wavelengths or no-data value or georeferencing" in capsys.readouterr().out
    )


@pytest.mark.parametrize("name", ["corn-kernel-hyperspectral.hdr", "neon_harvard_forest.tif"])
def test_denoise_real_files(data, name):
    source = read_cube(data / "formats" / name)
    assert main(["denoise", str(data / "formats" / name), "-o", "out.tif", "-q"]) == 0
    found = read_cube("out.tif")
    assert (found.nodata, found.transform) == (source.nodata, source.transform)
    assert 0 < (found.data - source.data).std() < 0.1 * source.data.std()


def test_simulate_denoise_and_score_agree_with_the_one_command(capsys):
    simulate = ["simulate", "noise", "clean.tif", "--case=2", "--device=cpu"]
    assert main([*simulate, "-o", "noisy.mat", "--truth=truth.npy", "--score"]) == 0
    direct = capsys.readouterr().out
    assert main(["score", "noisy.mat", "truth.npy"]) == 0
    assert figure("PSNR", capsys.readouterr().out) == pytest.approx(19.2, abs=0.2)
    assert main(["denoise", "noisy.mat", "-o", "out.hdr", "-q", "--device=cpu"]) == 0
    assert main(["score", "out.hdr", "truth.npy", "--picture=p.png"]) == 0
    scores = capsys.readouterr().out
    assert direct.endswith(scores)
    assert figure("PSNR", scores) > 32
    assert all(word in scores for word in ("peak 1", "SSIM", "degrees", "ERGAS"))
    with Image.open("p.png") as picture:
        assert picture.width > 3 * picture.height


def test_simulate_a_snapshot(capsys):
    mask = torch.rand(32, 32).round()
    np.save("mask.npy", mask)
    options = ["--mask=mask.npy", "--shrink=2", "--last-bands=28", "-o", "y.mat", "--score"]
    assert main(["simulate", "snapshot", "clean.tif", *options]) == 0
    scene = torch.nn.functional.avg_pool2d(coloured_balls(31, 64, 64)[3:], 2)
    np.testing.assert_allclose(
        read_cube("y.mat").data[0], hsifast.cassi_forward(scene, mask), atol=1e-3
    )
    assert figure("PSNR", capsys.readouterr().out) > 20


def test_the_peak_of_raw_counts_is_the_truths(capsys):
    truth = read_cube("clean.tif").data
    write_cube("off.tif", truth + np.float32(truth.max() / 100))
    assert main(["score", "off.tif", "clean.tif"]) == 0
    assert f"40.00 dB, mean over bands, peak {truth.max()}" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("denoise clean.tif -o clean.tif", "clean.tif is an input"),
        ("denoise clean.tif -o no/x.tif", "cannot write no/x.tif"),
        ("denoise clean.tif -o x.tif --rank=32", "rank must be from 1 to"),
        ("denoise clean.tif -o x.tif --weights=clean.tif", "clean.tif is damaged"),
        ("denoise open.npy -o x.tif", "--band-axis 2 for 7 bands of 5x6"),
        ("score clean.tif open.npy", "--truth-band-axis 2 for"),
        ("score open.npy clean.tif --band-axis=0", "open.npy is 5x6x7, but clean.tif is 31x64x64"),
        ("simulate noise clean.tif", "pass -o"),
        ("simulate noise clean.tif -o x.tif --truth=clean.tif", "clean.tif is an input"),
        ("simulate noise clean.tif -o x.tif --last-bands=40", "too few for --last-bands"),
        ("simulate snapshot clean.tif -o x.tif --mask=open.npy", "fits a cube of 31x64x64"),
    ],
)
def test_errors_are_one_line_and_change_no_file(capsys, arguments, message):
    np.save("open.npy", torch.rand(5, 6, 7))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
