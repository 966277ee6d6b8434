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


def _numbers(path: Path) -> list[float]:
    return [float(number) for number in _NUMBER.findall(path.stem)]


def series_in(folder: Path) -> dict[str, list[Path]]:
    """Images whose names differ only in their numbers, in the order of those, by a pattern."""
    series = defaultdict(list)
    for path in visible_entries(folder):
        if path.suffix.lower() in rasters.DRIVERS and path.is_file():
            series[(_NUMBER.sub("#", path.stem) + path.suffix).lower()].append(path)
    return {
        pattern: sorted(paths, key=_numbers) for pattern, paths in series.items() if len(paths) > 1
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
    # A series may begin with a colour preview.
    firsts = {name: _grey(paths[0]) or _grey(paths[1]) for name, paths in series.items()}
    names = [name for name, first in firsts.items() if first]
    if len(names) > 1:
        found = ", ".join(f"'{name}' ({len(series[name])} files)" for name in names)
        raise FileError(f"{folder} holds several series: {found}. Choose one with --variable")
    if not names or (first := firsts[name := names[0]]) is None:
        like = pattern or "band_#.png"
        raise FileError(f"{folder} has no numbered grey images, one a band, named like {like}")

    plane = first.data[0]
    paths: list[Path] = []
    check_fits(folder, (len(series[name]), *plane.shape), plane.itemsize)
    data = np.empty((len(series[name]), *plane.shape), plane.dtype)
    for path in series[name]:
        if (image := _grey(path)) is None:
            continue
        if (image.data[0].shape, image.data.dtype) != (plane.shape, plane.dtype):
            raise FileError(
                f"{path} is not {size_text(plane.shape)} {plane.dtype}, as the first band is"
            )
        if paths and _numbers(path) == _numbers(paths[-1]):
            raise FileError(f"{path} and {paths[-1].name} are both the same band")
        data[len(paths)] = image.data[0]
        paths.append(path)
    cube = replace(first, data=data[: len(paths)], wavelengths=None, raster_details={})
    cube.sources = tuple(series[name])
    if re.search(r"#[ _]?nm", name):
        in_nanometres = re.compile(rf"({_NUMBER.pattern})[ _]?nm", re.IGNORECASE)
        cube.set_wavelengths([float(in_nanometres.findall(p.stem)[0]) for p in paths], "nm")
    return cube
