"""Writes a cube whole or not at all, and never over what it was made from."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hsifast.files import check_apart, replacing
from hsifast.io import envi, rasters
from hsifast.io.cube import NANOMETRES, Array, Cube, FileError, library

_MOST_MATLAB_BYTES = 2**31 - 2**16
_AXES = {0: "bands x height x width", 1: "height x bands x width", 2: "height x width x bands"}


def _stored(cube: Cube, customary: int) -> tuple[Array, int, str]:
    """Bands lie where they did in the array that the cube came from."""
    axis = customary if cube.band_axis is None else cube.band_axis
    if len(cube.data) == 1:
        return cube.data[0], axis, f"height x width, {cube.data.shape[1:]}"
    array = np.moveaxis(cube.data, 0, axis)
    return array, axis, f"{_AXES[axis]}, {array.shape}"


def _write_npy(path: Path, cube: Cube) -> str:
    array, _, order = _stored(cube, 0)
    with path.open("wb") as file:
        np.save(file, array)
    kept: dict[str, Any] = {"wavelengths": cube.wavelengths, "no-data value": cube.nodata}
    kept["georeferencing"] = cube.crs or cube.transform
    lost = [name for name, value in kept.items() if value is not None]
    return order + (f". A .npy file cannot hold the {' or '.join(lost)}" if lost else "")


def _write_mat(path: Path, cube: Cube) -> str:
    from scipy.io import savemat

    array, axis, order = _stored(cube, 2)
    variables: dict[str, Any] = {
        "cube": array.astype(np.float32) if array.dtype == np.float16 else array,
        "band_axis": axis,
        "wavelengths": cube.wavelengths,
        "wavelength_unit": None if cube.wavelength_unit == NANOMETRES else cube.wavelength_unit,
        "nodata": cube.nodata,
        "crs": cube.crs,
        "affine_transform": cube.transform,
    }
    with path.open("wb") as file:
        savemat(file, {name: value for name, value in variables.items() if value is not None})
    return f"variable 'cube', {order}"


def _write_raster(path: Path, cube: Cube) -> str:
    rasters.write(path, cube)
    return "{} bands of {}x{}".format(*cube.data.shape)


_WRITERS = {".npy": _write_npy, ".mat": _write_mat}
_WRITERS |= dict.fromkeys((".tif", ".tiff", ".hdr", *envi.DATA_SUFFIXES), _write_raster)


@contextmanager
def cube_writer(path: Path, inputs: Iterable[Path], nbytes: int) -> Iterator[Callable[[Cube], str]]:
    """Gives a function that writes a cube and describes it. Entering fails if it could not."""
    suffix = path.suffix.lower()
    if suffix not in _WRITERS:
        raise FileError(f"{path} must be a .mat, .npy, .tif or ENVI (.hdr, .img) file")
    if suffix == ".mat" and nbytes > _MOST_MATLAB_BYTES:
        raise FileError(f"{path} cannot hold {nbytes / 1e9:.1f} GB; write .npy, .tif or .hdr")
    if _WRITERS[suffix] is _write_raster:
        library("rasterio", path)
    targets = [path]
    if suffix == ".hdr":
        has_suffix = Path(path.stem).suffix.lower() in envi.DATA_SUFFIXES
        targets.insert(0, path.with_suffix("" if has_suffix else ".img"))
    if suffix in (".hdr", *envi.DATA_SUFFIXES):
        targets.append(targets[0].with_suffix(".hdr"))
    check_apart(targets, inputs)

    def write(cube: Cube) -> str:
        description = _WRITERS[suffix](partial, cube)
        if suffix == ".hdr":
            partial.with_suffix(".hdr").rename(partial.with_name(path.name))
        return description

    with replacing(targets[0]) as partial:
        yield write


def write_cube(path: str | PathLike[str], cube: Cube | Array) -> None:
    """Writes a `Cube`, or a (C, H, W) array, in the format that the suffix names."""
    cube = cube if isinstance(cube, Cube) else Cube(np.asarray(cube))
    if cube.data.ndim != 3 or cube.data.dtype.kind not in "buif" or not cube.data.size:
        raise ValueError(
            f"a cube must be real and (C, H, W), not {cube.data.dtype} {cube.data.shape}"
        )
    if cube.wavelengths is not None and len(cube.wavelengths) != len(cube.data):
        raise ValueError(f"{len(cube.wavelengths)} wavelengths do not fit {len(cube.data)} bands")
    with cube_writer(Path(path), cube.sources, cube.data.nbytes) as write:
        write(cube)
