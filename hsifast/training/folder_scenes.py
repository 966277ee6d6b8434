"""Scenes from a folder of the user's cubes, such as CAVE, ICVL or Harvard."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import interpolate

from hsifast.io import containers, folders, rasters, read_cube
from hsifast.io.cube import Array, is_known
from hsifast.training.scenes import crop

_MOST_BANDS = 40  # of a draw that asks for no particular number


def cube_paths(folder: Path) -> list[Path]:
    """Files and subfolders that hold a cube. Notes and preview pictures do not."""
    entries = folders.visible_entries(folder)
    suffixes = (*containers.SUFFIXES, ".hdr", ".tif", ".tiff")
    found = [p for p in entries if p.suffix.lower() in suffixes or (p.is_dir() and _has_images(p))]
    if not found and folders.series_in(folder):
        return [folder]
    if not found:
        raise ValueError(f"{folder} holds no cubes")
    return found


def _has_images(folder: Path) -> bool:
    return any(path.suffix.lower() in rasters.DRIVERS for path in folder.rglob("*"))


def spill(path: Path, place: Path, variable: str | None, band_axis: int | None) -> Array:
    """The cube with a peak of 1, in a nameless file in `place`: a data set may exceed memory."""
    cube = read_cube(path, variable=variable, band_axis=band_axis)
    values = np.where(is_known(cube.data, cube.nodata), cube.data, 0)
    with TemporaryFile(dir=place) as file:
        (values / (float(np.abs(values).max()) or 1)).astype(np.float32).tofile(file)
        return np.memmap(file, np.float32, "r", shape=values.shape)


class FolderScenes:
    def __init__(self, cubes: Sequence[Array]) -> None:
        self._cubes = cubes

    def draw(self, rng: Generator, bands: int | None, height: int, width: int) -> Tensor:
        cube = self._cubes[int(rng.integers(len(self._cubes)))]
        if bands is None:
            cube = cube[rng.integers(max(0, len(cube) - _MOST_BANDS) + 1) :][:_MOST_BANDS]
        window = torch.from_numpy(np.array(crop(rng, cube, height, width)))
        if bands in (None, len(window)):
            return window
        spectra = interpolate(window.flatten(1).T[None], bands, mode="linear", align_corners=True)
        return spectra[0].T.reshape(-1, height, width)
