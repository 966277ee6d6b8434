"""ENVI, TIFF and single images, through rasterio."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from hsifast.io import envi
from hsifast.io.band_axis import bands_first, find_band_axis
from hsifast.io.cube import Array, Cube, FileError, blaming, check_fits, library

# Naming the driver keeps a file from passing as one that refers to others.
DRIVERS = {".tif": "GTiff", ".tiff": "GTiff", ".png": "PNG", ".bmp": "BMP", ".pgm": "PNM"}
DRIVERS |= {".jpg": "JPEG", ".jpeg": "JPEG", ".jp2": "JP2OpenJPEG"}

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


def _pixels(path: Path, dataset: Any) -> Array:
    shape = (dataset.count, dataset.height, dataset.width)
    if "complex" in dataset.dtypes[0]:
        raise FileError(f"{path} holds complex numbers")
    if dataset.driver == "ENVI":
        envi.check(path, dataset)
    check_fits(path, shape, np.dtype(dataset.dtypes[0]).itemsize)
    pixels = dataset.read()
    if dataset.colorinterp[0].name == "palette":
        colours = dataset.colormap(1)
        return np.array([colours[i][:3] for i in range(len(colours))], np.uint8).T[:, pixels[0]]
    opaque = [colour.name != "alpha" for colour in dataset.colorinterp]
    # GDAL calls the fourth of any four bytes alpha, so only a picture's is believed.
    return pixels if all(opaque) or dataset.driver in ("GTiff", "ENVI") else pixels[opaque]


def _describe(cube: Cube, dataset: Any) -> None:
    cube.nodata = dataset.nodata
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
    driver = DRIVERS.get(path.suffix.lower(), "ENVI")
    files = envi.pair(path) if driver == "ENVI" else None
    with (
        blaming(path, f"a valid {driver} file"),
        envi.tidied(*files) if files else nullcontext(path.absolute()) as name,
        _dataset(path, name, driver=driver) as dataset,
    ):
        cube = Cube(_pixels(path, dataset))
        _describe(cube, dataset)
        cube.sources = files or tuple(map(Path, dataset.files))
        stack = _pages(path, cube.data, dataset.subdatasets) if driver == "GTiff" else None
    if stack is not None:
        # Pages are usually bands, but tifffile makes them of any array's first axis.
        if band_axis is None:
            band_axis = find_band_axis(path, stack, bands=None, nodata=cube.nodata, customary=0)
        cube.data, cube.wavelengths, cube.raster_details = bands_first(stack, band_axis), None, {}
    return cube


def _pages(path: Path, first: Array, names: list[str]) -> Array | None:
    """The stack of a TIFF's pages, if it has several. GDAL misses a cut, and unlisted pages."""
    with library("tifffile", path).TiffFile(path) as file:
        file.filehandle.seek(file.pages.next_page_offset)
        if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
            raise FileError(f"{path} is cut after page {len(file.pages)}")
        if not names and file.series[0].size > first.size:  # as ImageJ writes large stacks
            check_fits(path, file.series[0].shape, first.itemsize)
            pages = list(file.asarray().reshape(-1, *first.shape))
        else:
            check_fits(path, (len(names), *first.shape), first.itemsize)
            pages = []
    for name in sorted(names, key=lambda name: int(name.split(":")[1])):
        with _dataset(path, name, driver="GTiff") as page:
            pages.append(_pixels(path, page))
    pages = [page for page in pages if page.shape == first.shape]  # not thumbnails
    if len(pages) > 1 and len(first) > 1:
        raise FileError(f"{path} holds {len(pages)} pages of {len(first)} bands, not one cube")
    return np.concatenate(pages) if len(pages) > 1 else None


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
        header_file = envi.headers(path)[0]
        header_file.write_bytes(header_file.read_bytes().replace(bytes(path), path.name.encode()))
