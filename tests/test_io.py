"""The same cube in every form, what cannot be settled, and what must survive a round trip."""

import re
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from scipy.io import savemat

from hsifast.io import Cube, read_cube, write_cube
from hsifast.scenes import coloured_balls
from tests.sample_files import save_envi, save_v73

CUBE = (coloured_balls(12, 40, 50).numpy() * 4000).astype(np.uint16)
LAST, NM = CUBE.transpose(1, 2, 0), np.linspace(400, 730, 12)
NOISE = np.random.default_rng(0).random((5, 6, 7))


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_hdf5(path, arrays, **attributes):
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
        file[next(iter(arrays))].attrs.update(attributes)


def save_folder(folder, name="band_{}.png", numbers=range(1, 13), cube=CUBE):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number, band in zip(numbers, cube, strict=True):
        Image.fromarray(band).save(Path(folder, name.format(number)))


def save_untidy_folder(path):
    save_folder(Path(path, "inner"), "Band_{}.PNG")
    for stray in ("Thumbs.db", "._Band_1.PNG", "notes.txt"):
        Path(path, "inner", stray).write_bytes(b"\0\1")
    Image.new("RGB", (50, 40), "red").save(Path(path, "inner", "scene_RGB.png"))
    Image.new("RGB", (50, 40), "red").save(Path(path, "inner", "band_0.png"))
    Image.new("L", (9, 9)).save(Path(path, "inner", "mask.png"))


def save_npy(path, array):
    with Path(path).open("wb") as file:
        np.save(file, array)


EXTRAS = {"note": "lab 3", "gain": 2.0, "labels": np.ones((40, 50)), "rgb": np.ones((40, 50, 3))}
UNMIXING = {"nRow": 40, "nCol": 50, "A": np.full((4, 2000), 0.25), "M": np.ones((12, 4))}
FORMS = {
    "last.mat": lambda p: savemat(p, {"img": LAST}, do_compression=True),
    "first.mat": lambda p: savemat(p, {"img": CUBE}),
    "extras.MAT": lambda p: savemat(p, {"rad": LAST.astype(float), **EXTRAS}, appendmat=False),
    "struct.mat": lambda p: savemat(p, {"scene": {"cube": LAST, "name": "x"}}),
    "v73.mat": lambda p: save_v73(p, {"rad": LAST.astype("f4"), "bands": NM[None]}),
    "matrix.mat": lambda p: savemat(p, {"Y": CUBE.transpose(0, 2, 1).reshape(12, -1), **UNMIXING}),
    "first.npy": lambda p: save_npy(p, CUBE),
    "big endian é.NPY": lambda p: save_npy(p, np.asfortranarray(LAST.astype(">i4"))),
    "batch.npy": lambda p: save_npy(p, CUBE[None]),
    "middle.npz": lambda p: np.savez(p, x=CUBE.transpose(1, 0, 2), wavelengths=NM, meta={"a": 1}),
    "groups.h5": lambda p: save_hdf5(p, {"site/data": LAST.astype(">f4"), "site/wavelength": NM}),
    "bsq.hdr": lambda p: save_envi("bsq", p, CUBE),
    "bil.HDR": lambda p: save_envi("bil.RAW", p, CUBE.astype(">i2"), "bil", newline="\r\n"),
    "bip é.dat": lambda p: save_envi(p, f"{p}.hdr", CUBE.astype(">f4"), "bip", offset=128),
    "odd.hyspex": lambda p: save_envi(p, "odd.hdr", CUBE),
    "planar.tif": lambda p: tifffile.imwrite(p, CUBE, planarconfig="separate", byteorder=">"),
    "pixels.TIFF": lambda p: tifffile.imwrite(p, LAST, planarconfig="contig", compression="zlib"),
    "pages.tif": lambda p: tifffile.imwrite(p, CUBE),
    "pages of rows.tif": lambda p: tifffile.imwrite(p, LAST),
    "unlisted pages.tif": lambda p: tifffile.imwrite(p, CUBE, truncate=True),
    "folder": save_folder,
    "tiff folder": lambda p: save_folder(p, "{}nm.tif", [450.5, *range(460, 1560, 100)]),
    "untidy é": save_untidy_folder,
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_cube(name):
    FORMS[name](name)
    data = read_cube(name).data
    np.testing.assert_array_equal(data, CUBE)
    assert data.dtype.isnative
    assert data.flags.c_contiguous
    assert data.flags.writeable


@pytest.mark.parametrize("mode", ["RGBA", "P", "LA"])
def test_grey_bands_stored_as_colour_images(mode):
    small = (CUBE // 16).astype(np.uint8)
    Path("f").mkdir()
    for number, band in enumerate(small):
        image = Image.fromarray(255 - band if mode == "P" else band).convert(mode)
        if mode == "P":
            image.putpalette(np.arange(255, -1, -1, dtype=np.uint8).repeat(3).tobytes())
        image.save(f"f/{number}.png")
    np.testing.assert_array_equal(read_cube("f").data, small)


def test_wavelengths_are_found_and_are_nanometres():
    microns = "wavelength units = Micrometers\nwavelength = {\n" + ",\n".join(map(str, NM / 1e3))
    save_envi("a.img", "a.hdr", CUBE, extra=microns + "}\n")
    savemat("b.mat", {"cube": LAST, "Wavelength": NM[:, None] / 1e3})
    save_hdf5("c.h5", {"cube": CUBE}, wavelengths=NM, _FillValue=-9999)
    save_folder("d", "scene2_{:g}nm.png", NM)
    for name in ("a.hdr", "b.mat", "c.h5", "d"):
        np.testing.assert_allclose(read_cube(name).wavelengths, NM, err_msg=name)
    assert read_cube("c.h5").nodata == -9999
    savemat("e.mat", {"cube": LAST, "bands": np.arange(1, 13)})
    assert read_cube("e.mat").wavelength_unit == "Unknown"


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("cassi/mask256.mat", (1, 256, 256)),
        ("cassi/mask660.mat", (1, 660, 660)),
        ("cassi/scene1.mat", (1, 660, 714)),
        ("cassi/scene3.mat", (1, 660, 714)),
        ("cave/balloons_ms", (31, 512, 512)),
        ("cave/stuffed_toys_ms", (31, 512, 512)),
        ("remote/jasperRidge2_R198.mat", (198, 100, 100)),
        ("remote/HYDICE-urban.mat", (175, 80, 100)),
        ("formats/corn-kernel-hyperspectral.hdr", (580, 31, 43)),
        ("formats/corn-kernel-hyperspectral.raw", (580, 31, 43)),
        ("formats/neon_harvard_forest.tif", (369, 27, 10)),
    ],
)
def test_real_files_open_with_no_option(data, name, shape):
    cube = read_cube(data / name)
    assert cube.data.shape == shape
    if "formats" in name:
        assert (cube.data.min(), cube.data.max()) == (0, 2887 if "corn" in name else 5876)


@pytest.mark.parametrize("name", ["remote/HYDICE-urban.mat", "remote/jasperRidge2_R198.mat"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_real_content_settles_the_band_axis(data, name, axis):
    cube = read_cube(data / name).data[:, :70]
    np.save("x.npy", np.moveaxis(cube, 0, axis))
    np.testing.assert_array_equal(read_cube("x.npy").data, cube)


@pytest.mark.parametrize("array", [NOISE, NOISE[:5, :5, :5], np.broadcast_to(NOISE[0], (40, 6, 7))])
def test_an_open_band_axis_is_not_guessed(array):
    np.save("x.npy", array)
    with pytest.raises(
        ValueError, match=r"x.npy .* --band-axis 0 for \d+ bands.*--band-axis 2 for"
    ):
        read_cube("x.npy")
    np.testing.assert_array_equal(read_cube("x.npy", band_axis=-1).data, array.transpose(2, 0, 1))


def test_shape_and_content_that_disagree_settle_nothing():
    np.save("x.npy", coloured_balls(40, 40, 64).numpy())
    with pytest.raises(ValueError, match="--band-axis"):
        read_cube("x.npy")


def test_several_candidates_are_listed_and_can_be_chosen():
    savemat("two.mat", {"clean": LAST, "noisy": LAST + 1})
    with pytest.raises(ValueError, match=r"'clean' 40x50x12, 'noisy' 40x50x12\. .* --variable"):
        read_cube("two.mat")
    np.testing.assert_array_equal(read_cube("two.mat", variable="noisy").data, CUBE + 1)
    save_folder("f", "day_{}.png")
    save_folder("f", "dark_{}.png", cube=CUBE // 2)
    with pytest.raises(ValueError, match=r"'dark_#.png' \(12 files\), 'day_#.png' .* --variable"):
        read_cube("f")
    np.testing.assert_array_equal(read_cube("f", variable="day_#.png").data, CUBE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ENVI", "\ufeff\r\nENVI", None),
        (" = ", "\t=\t", None),
        ("interleave = bil", "INTERLEAVE = BIL", None),
        ("ENVI", "XML", "starts with ENVI"),
        ("interleave = bil", "", "interleave must be"),
        ("data type = 12", "", "lacks the data type"),
        ("data type = 12", "data type = 1", "does not fit its header"),
        ("bands = 12", "bands = 11", "does not fit its header"),
    ],
)
def test_edited_envi_headers(old, new, message):
    save_envi("a.raw", "a.hdr", CUBE, "bil")
    Path("a.hdr").write_text(Path("a.hdr").read_text().replace(old, new))
    if message is None:
        np.testing.assert_array_equal(read_cube("a.raw").data, CUBE)
    else:
        with pytest.raises(ValueError, match=message):
            read_cube("a.hdr")


def test_what_is_not_one_cube_is_not_read_as_one():
    savemat("batch.mat", {"x": np.stack([LAST, LAST]), "mask": LAST[..., 0]})
    savemat("spectra.mat", {"x": CUBE.reshape(12, -1)})
    save_folder("twice", numbers=[*range(1, 12), "05"])
    for name, message in [
        ("batch.mat", "more axes"),
        ("spectra.mat", "list of spectra"),
        ("twice", "same band"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_cube(name)
    assert read_cube("spectra.mat", band_axis=0).data.shape == (1, 12, 2000)


CUT = ["last.mat", "v73.mat", "first.npy", "middle.npz", "groups.h5", "bip é.dat", "planar.tif"]


@pytest.mark.parametrize("name", [*CUT, "pages.tif", "pixels.TIFF", "folder"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.9])
def test_a_cut_file_is_named_in_one_line(name, kept):
    FORMS[name](name)
    path = Path(name, "band_7.png") if name == "folder" else Path(name)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=re.escape(str(path))) as error:
        read_cube(name)
    assert "\n" not in str(error.value)


def test_a_file_too_large_for_memory_is_refused_at_once():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("x", (2000, 10**5, 10**5), "f4", chunks=(1, 64, 64))
    profile = {"count": 2000, "height": 10**5, "width": 10**5, "dtype": "uint16", "tiled": True}
    blocks = {"blockxsize": 8192, "blockysize": 8192, "sparse_ok": True, "interleave": "band"}
    with rasterio.open("x.tif", "w", transform=rasterio.Affine.scale(2), **profile, **blocks):
        pass
    for name in ("x.h5", "x.tif"):
        with pytest.raises(ValueError, match=f"{name} is too large: 2000x100000x100000 values"):
            read_cube(name)


def test_a_missing_library_says_what_to_install(monkeypatch):
    FORMS["planar.tif"]("x.tif")
    monkeypatch.setitem(sys.modules, "rasterio", None)
    with pytest.raises(ValueError, match=r"x.tif needs rasterio: .*\[io\]"):
        read_cube("x.tif")


PLACED = Cube(
    CUBE.astype(np.float32),
    wavelengths=NM + 0.123456,
    nodata=-9999,
    crs=rasterio.CRS.from_epsg(32618).to_wkt(),
    transform=(2.0, 0.0, 726499.0, 0.0, -2.0, 4699073.0),
)


@pytest.mark.parametrize("first", ["a.mat", "a.tif", "a.hdr", "a.BIL", "a.img.hdr"])
@pytest.mark.parametrize("second", ["b.mat", "b.tif", "b é.bip"])
def test_what_a_file_says_survives(first, second):
    write_cube(first, PLACED)
    write_cube(second, read_cube(first))
    found = read_cube(second)
    np.testing.assert_array_equal(found.data, PLACED.data)
    np.testing.assert_allclose(found.wavelengths, PLACED.wavelengths, rtol=1e-12)
    assert (found.nodata, found.transform) == (PLACED.nodata, PLACED.transform)
    assert rasterio.CRS.from_wkt(found.crs).to_epsg() == 32618
    assert not any(b".partial" in path.read_bytes() for path in Path().iterdir())


def test_band_widths_and_gains_survive_between_rasters():
    numbers = ", ".join(["0.5"] * 12)
    extra = f"wavelength units = um\nwavelength = {{{numbers}}}\nfwhm = {{{numbers}}}\n"
    save_envi("a.img", "a.hdr", CUBE, extra=f"{extra}data gain values = {{{numbers}}}\n")
    write_cube("b.tif", read_cube("a.hdr"))
    write_cube("c.hdr", read_cube("b.tif"))
    with rasterio.open("c.img") as dataset:
        assert dataset.scales == (0.5,) * 12
        assert dataset.tags(ns="ENVI")["fwhm"].startswith("{500, 500")


@pytest.mark.parametrize("name", ["x.mat", "x.tif", "x.hdr"])
@pytest.mark.parametrize("dtype", ["u1", "i1", ">i2", "f2", "f8"])
@pytest.mark.parametrize("shape", [(5, 5, 5), (1, 6, 7), (4, 6, 7)])
def test_our_own_files_are_never_ambiguous(name, dtype, shape):
    array = (100 * NOISE[: shape[0], : shape[1], : shape[2]]).astype(dtype)
    write_cube(name, array)
    np.testing.assert_array_equal(read_cube(name).data, array)


def test_an_array_keeps_its_order_of_axes():
    np.save("x.npy", LAST)
    write_cube("y.npy", read_cube("x.npy"))
    np.testing.assert_array_equal(np.load("y.npy"), LAST)


@pytest.mark.parametrize("output", ["a.raw", "a.hdr", "a.img", "link.tif"])
def test_no_part_of_an_input_is_overwritten(output):
    save_envi("a.raw", "a.hdr", CUBE)
    Path("link.tif").symlink_to("a.raw")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(ValueError, match="is an input"):
        write_cube(output, read_cube("a.raw"))
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_failed_write_leaves_the_old_file():
    write_cube("x.tif", PLACED)
    with pytest.raises(ValueError, match="nodata"):
        write_cube("x.tif", replace(PLACED, data=CUBE))  # -9999 is no uint16
    assert [path.name for path in Path().iterdir()] == ["x.tif"]
    assert read_cube("x.tif").data.dtype == np.float32
