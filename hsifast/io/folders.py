"""A folder with one image for each band."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from hsifast.io import rasters
from hsifast.io.cube import Cube, FileError, check_fits, size_text

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def visible_entries(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "__MACOSX")))


def series_in(folder: Path) -> dict[str, list[Path]]:
    """Images whose names differ only in their numbers, in the order of those, by a pattern."""
    series = defaultdict(list)
    for path in visible_entries(folder):
        if path.suffix.lower() in rasters.DRIVERS and path.is_file():
            series[(_NUMBER.sub("#", path.stem) + path.suffix).lower()].append(path)
    return {
        pattern: sorted(paths, key=lambda p: [float(n) for n in _NUMBER.findall(p.stem)])
        for pattern, paths in series.items()
        if len(paths) > 1
    }


def _grey(path: Path) -> Cube | None:
    image = rasters.read(path)
    return image if (image.data[1:] == image.data[0]).all() else None


def read(folder: Path, pattern: str | None) -> Cube:
    series, entries = series_in(folder), visible_entries(folder)
    inner = [entry for entry in entries if entry.is_dir()]
    if not series and len(inner) == 1:  # as an archive unpacks
        return read(inner[0], pattern)
    if pattern is not None:
        series = {name: paths for name, paths in series.items() if name == pattern.lower()}
    firsts = {name: first for name, paths in series.items() if (first := _grey(paths[0]))}
    if not firsts:
        like = pattern or "band_#.png"
        raise FileError(f"{folder} has no numbered grey images, one a band, named like {like}")
    if len(firsts) > 1:
        found = ", ".join(f"'{name}' ({len(series[name])} files)" for name in firsts)
        raise FileError(f"{folder} holds several series: {found}. Choose one with --variable")

    ((name, first),) = firsts.items()
    paths, plane = series[name], first.data[0]
    check_fits(folder, (len(paths), *plane.shape), plane.itemsize)
    data = np.empty((len(paths), *plane.shape), plane.dtype)
    for band, path in zip(data, paths, strict=True):
        image = _grey(path)
        if image is None or (image.data[0].shape, image.data.dtype) != (plane.shape, plane.dtype):
            raise FileError(
                f"{path} is not a grey {size_text(plane.shape)} {plane.dtype} image, "
                f"as {paths[0].name} is"
            )
        band[:] = image.data[0]
    cube = replace(first, data=data, wavelengths=None, raster_details={}, sources=tuple(paths))
    if re.search(r"#[ _]?nm", name):
        in_nanometres = re.compile(rf"({_NUMBER.pattern})[ _]?nm", re.IGNORECASE)
        cube.set_wavelengths([float(in_nanometres.findall(p.stem)[0]) for p in paths], "nm")
    return cube
