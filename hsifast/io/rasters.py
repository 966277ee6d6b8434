"""ENVI, TIFF and single images, through rasterio."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from hsifast.io.band_axis import bands_first, find_band_axis
from hsifast.io.cube import Array, Cube, FileError, blaming, check_fits, library

# Naming the driver keeps a file from passing as one that refers to others.
DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".png": "PNG", ".bmp": "BMP", ".pgm": "PNM"}
DRIVERS |= {".jpg": "JPEG", ".jpeg": "JPEG", ".jp2": "JP2OpenJPEG"}
ENVI_DATA_SUFFIXES = (".img", ".raw", ".dat", ".bsq", ".bil", ".bip", ".bin")

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # or it prints beside our error

_ENVI_LISTS = ("fwhm", "bbl", "reflectance_scale_factor", "sensor_type", "acquisition_time")


@contextmanager
def _dataset(path: Path, name: Path | str, mode: str = "r", **options: Any) -> Iterator[Any]:
    rasterio = library("rasterio", path)
    settings = {"GDAL_ERROR_ON_LIBJPEG_WARNING": True, "GDAL_PNG_WHOLE_IMAGE_OPTIM": False}
    settings |= {"RAW_CHECK_FILE_SIZE": False, "GDAL_PAM_ENABLED": mode == "r"}
    with warnings.catch_warnings(), rasterio.Env(GDAL_CACHEMAX=64 << 20, **settings):
        warnings.simplefilter("ignore", rasterio.errors.NotGeoreferencedWarning)
        with rasterio.open(name, mode, **options) as dataset:
            yield dataset


def envi_headers(path: Path) -> list[Path]:
    names = {f"{path.stem}.hdr".lower(), f"{path.name}.hdr".lower()}
    return [other for other in path.parent.iterdir() if other.name.lower() in names]


def _envi_data(header: Path) -> Path:
    names = {(header.stem + suffix).lower() for suffix in ("", *ENVI_DATA_SUFFIXES)}
    found = sorted(p for p in header.parent.iterdir() if p.name.lower() in names and p.is_file())
    if len(found) != 1:
        beside = " and ".join(p.name for p in found) or "no data file"
        raise FileError(f"{header} has {beside} beside it; name the data file itself")
    return found[0]


def _pixels(path: Path, dataset: Any) -> Array:
    shape = (dataset.count, dataset.height, dataset.width)
    if "complex" in dataset.dtypes[0]:
        raise FileError(f"{path} holds complex numbers")
    itemsize, header = np.dtype(dataset.dtypes[0]).itemsize, dataset.tags(ns="ENVI")
    if dataset.driver == "ENVI" and header.get("file_compression", "0") == "0":
        # GDAL would fill a cut file up with zeros.
        needed = int(header.get("header_offset", 0)) + itemsize * int(np.prod(shape, dtype=object))
        if (size := Path(dataset.name).stat().st_size) < needed:
            raise FileError(
                f"{path} is cut: its header describes {needed} bytes, and it has {size}"
            )
    check_fits(path, shape, itemsize)
    pixels = dataset.read()
    if dataset.colorinterp[0].name == "palette":
        colours = dataset.colormap(1)
        return np.array([colours[i][:3] for i in range(len(colours))], np.uint8).T[:, pixels[0]]
    opaque = [colour.name != "alpha" for colour in dataset.colorinterp]
    # GDAL calls the fourth of any four bytes alpha, so only a picture's is believed.
    return pixels if all(opaque) or dataset.driver in ("GTiff", "ENVI") else pixels[opaque]


def _describe(cube: Cube, dataset: Any) -> None:
    cube.nodata, cube.sources = dataset.nodata, tuple(map(Path, dataset.files))
    cube.crs = dataset.crs.to_wkt() if dataset.crs else None
    cube.transform = None if dataset.transform.is_identity else tuple(dataset.transform)[:6]
    bands = [dataset.tags(band) for band in dataset.indexes]
    header = dataset.tags(ns="ENVI")
    if all("wavelength" in band for band in bands):
        unit = bands[0].get("wavelength_units") or header.get("wavelength_units")
        cube.set_wavelengths([float(band["wavelength"]) for band in bands], unit)
    details = cube.raster_details
    details["envi"] = {key: header[key] for key in _ENVI_LISTS if key in header}
    if "fwhm" in header and cube.wavelengths is not None:  # they follow a change of unit
        factor = cube.wavelengths[-1] / (float(bands[-1]["wavelength"]) or 1)
        widths = (float(width) * factor for width in header["fwhm"].strip("{} ,").split(","))
        details["envi"]["fwhm"] = _envi_list(widths)
    if any(scale != 1 for scale in dataset.scales) or any(dataset.offsets):
        details |= {"scales": dataset.scales, "offsets": dataset.offsets}
    if any(dataset.descriptions) and (dataset.driver != "ENVI" or cube.wavelengths is None):
        details["descriptions"] = dataset.descriptions
    if dataset.gcps[0]:
        details["gcps"] = dataset.gcps
    if dataset.rpcs:
        details["rpcs"] = dataset.rpcs


def read(path: Path, band_axis: int | None = None) -> Cube:
    suffix = path.suffix.lower()
    driver = DRIVERS.get(suffix, "ENVI")
    data_file = (_envi_data(path) if suffix == ".hdr" else path).absolute()
    with (
        blaming(path, f"a valid {driver} file"),
        _dataset(path, data_file, driver=driver) as dataset,
    ):
        cube = Cube(_pixels(path, dataset))
        _describe(cube, dataset)
        if driver == "GTiff":
            _check_last_page(path)
            if names := dataset.subdatasets:
                _add_pages(path, cube, sorted(names, key=lambda n: int(n.split(":")[1])), band_axis)
    return cube


def _check_last_page(path: Path) -> None:
    """GDAL takes the pages before a cut for all there are."""
    with library("tifffile", path).TiffFile(path) as file:
        file.filehandle.seek(file.pages.next_page_offset)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise FileError(f"{path} is cut after page {len(file.pages)}")


def _add_pages(path: Path, cube: Cube, names: list[str], band_axis: int | None) -> None:
    """Pages are usually bands, but tifffile makes them of any array's first axis."""
    check_fits(path, (len(names), *cube.data.shape), cube.data.itemsize)
    pages = []
    for name in names:
        with _dataset(path, name, driver="GTiff") as page:
            pages.append(_pixels(path, page))
    pages = [page for page in pages if page.shape == cube.data.shape]  # not thumbnails
    if len(pages) == 1:
        return
    if len(cube.data) > 1:
        raise FileError(f"{path} holds {len(pages)} pages of {len(cube.data)} bands, not one cube")
    stack = np.concatenate(pages)
    if band_axis is None:
        band_axis = find_band_axis(path, stack, bands=None, nodata=cube.nodata, customary=0)
    cube.data, cube.wavelengths, cube.raster_details = bands_first(stack, band_axis), None, {}


def _envi_list(numbers: Any) -> str:
    return "{" + ", ".join(f"{number:.12g}" for number in numbers) + "}"


def write(path: Path, cube: Cube) -> None:
    driver, data = DRIVERS.get(path.suffix.lower(), "ENVI"), cube.data
    lacking = {"float16": np.float32, "bool": np.uint8} | (
        {"int8": np.int16} if driver == "ENVI" else {}
    )
    data = data.astype(lacking.get(data.dtype.name, data.dtype.newbyteorder("=")), copy=False)
    interleave = path.suffix.lower()[1:] if path.suffix.lower() in (".bil", ".bip") else "bsq"
    options = {"interleave": "band", "photometric": "minisblack", "bigtiff": "if_safer"}
    profile = dict(zip(("count", "height", "width"), data.shape, strict=True))
    profile |= {"driver": driver, "dtype": data.dtype, "nodata": cube.nodata, "crs": cube.crs}
    profile |= {"interleave": interleave} if driver == "ENVI" else options
    if cube.transform:
        profile["transform"] = library("rasterio", path).Affine(*cube.transform)
    with _dataset(path, path, "w", **profile) as dataset:
        dataset.write(data)
        header = dict(cube.raster_details.get("envi", {}))
        for name in cube.raster_details.keys() - {"envi"}:
            setattr(dataset, name, cube.raster_details[name])
        if cube.wavelengths is not None:
            unit = {"wavelength_units": cube.wavelength_unit}
            header |= {"wavelength": _envi_list(cube.wavelengths), **unit}
            for band, wavelength in enumerate(cube.wavelengths, 1):
                dataset.update_tags(band, wavelength=f"{wavelength:.12g}", **unit)
        dataset.update_tags(ns="ENVI", **header)
    if driver == "ENVI":  # GDAL describes the file by its path, which is a temporary one
        (header_file,) = envi_headers(path)
        header_file.write_bytes(header_file.read_bytes().replace(bytes(path), path.name.encode()))
