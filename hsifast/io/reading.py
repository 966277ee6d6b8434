"""Picks the reader for a path."""

from os import PathLike
from pathlib import Path

from hsifast.io import containers, envi, folders, rasters, variables
from hsifast.io.cube import Array, Cube, FileError


def _check_readable(path: Path) -> None:
    if path.is_dir():
        return
    path.open("rb").close()  # the libraries word a missing file badly
    known = (*containers.SUFFIXES, *rasters.DRIVERS, ".hdr")
    if path.suffix.lower() not in known and not envi.headers(path):
        raise FileError(
            f"{path} must be a .mat, .npy, .npz, .h5 or .tif file, an ENVI file with its .hdr "
            "beside it, or a folder of images"
        )


def read_cube(
    path: str | PathLike[str], *, variable: str | None = None, band_axis: int | None = None
) -> Cube:
    """The cube in a file or a folder. A single image has one band.

    Args:
        variable: The array's name in its file, or a folder's pattern such as "band_#.png".
        band_axis: Of the stored array: 0, 1 or 2, or counted from the end.

    Raises:
        ValueError: If the file is damaged or too large, or needs one of those two to be settled.
    """
    path = Path(path)
    if band_axis is not None and band_axis not in range(-3, 3):
        raise ValueError(f"band_axis must be from -3 to 2, not {band_axis!r}")
    _check_readable(path)
    if path.is_dir():
        return folders.read(path, variable)
    if path.suffix.lower() in containers.SUFFIXES:
        cube = variables.read(path, variable, band_axis)
    else:
        cube = rasters.read(path, band_axis)
    cube.sources += (path,)
    return cube


def read_arrays(path: Path) -> tuple[dict[str, Array], list[Path]]:
    """Every real array by name, without axes of length 1. Also the files that were read."""
    _check_readable(path)
    if path.is_dir() or path.suffix.lower() not in containers.SUFFIXES:
        cube = read_cube(path)
        return {path.stem: cube.data.squeeze()}, list(cube.sources)
    with containers.opened(path) as found:
        return {n: containers.loaded(path, v) for n, v in found.items() if containers.sides(v)}, [
            path
        ]
