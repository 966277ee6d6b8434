"""Finds the cube among a file's named arrays, and what the others say about it."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from hsifast.io import containers
from hsifast.io.band_axis import bands_first, find_band_axis
from hsifast.io.containers import Variables, loaded, sides
from hsifast.io.cube import Array, Cube, FileError, size_text

_WAVELENGTHS = r"wave_?lengths?(_?nm)?|wl|wvl|wavs?|lambdas?|bands|band_?cent(er|re)s"
_MOST_ASPECT = 16
_NODATA = r"no_?data(_?value)?|_?fill_?value|data_ignore_value|missing_value"


def _named(variables: Variables, pattern: str, cube_name: str) -> list[Any]:
    """Those whose own name fits, the cube's attributes and neighbours first. Not other arrays'."""

    def fits(name: str) -> bool:
        owner, is_attribute, _ = name.partition("@")
        ours = not is_attribute or owner in ("", cube_name) or cube_name.startswith(f"{owner}/")
        return ours and bool(re.fullmatch(pattern, re.split("[./@]", name)[-1], re.IGNORECASE))

    def nearness(name: str) -> int:
        return sum(name.startswith(cube_name[:n]) for n in range(1, len(cube_name) + 1))

    return [variables[name] for name in sorted(filter(fits, variables), key=nearness, reverse=True)]


def _number(variables: Variables, pattern: str, cube_name: str = "") -> float | None:
    found = (
        v for v in _named(variables, pattern, cube_name) if v.size == 1 and v.dtype.kind in "uif"
    )
    return next((float(np.asarray(value).item()) for value in found), None)


def _text(variables: Variables, pattern: str, cube_name: str) -> str | None:
    found = (
        v for v in _named(variables, pattern, cube_name) if v.size == 1 and v.dtype.kind in "SU"
    )
    return next((str(np.asarray(value).astype(str).item()) for value in found), None)


def _unmixing_shape(path: Path, variables: Variables) -> tuple[int, int] | None:
    """The image size beside a bands-by-pixels matrix, as the unmixing benchmarks store it."""
    rows, columns = _number(variables, "n_?rows?"), _number(variables, "n_?col(umn)?s?")
    return (int(rows), int(columns)) if rows and columns and path.suffix.lower() == ".mat" else None


def _choose(path: Path, variables: Variables, wanted: str | None) -> str:
    shapes = {name: sides(v) for name, v in variables.items() if len(sides(v)) >= 2}
    labels = {name: f"'{name}' {size_text(sides(v))}" for name, v in variables.items() if sides(v)}
    if wanted is not None:
        shapes = {name: shape for name, shape in shapes.items() if name == wanted.lstrip("/")}
    if not shapes:
        raise FileError(
            f"{path} has no real 2-D or 3-D array{f' named {wanted!r}' if wanted else ''}; "
            f"it holds {', '.join(labels.values()) or 'no real arrays'}"
        )
    image = _unmixing_shape(path, variables)

    def standing(name: str) -> int:
        shape = shapes[name]
        if len(shape) == 2 and image and image[0] * image[1] in shape:
            totals = loaded(path, variables[name]).sum(int(np.argmin(shape)))
            return 2 if np.allclose(totals, 1, atol=0.01) else 3  # abundances add up to 1
        if len(shape) == 2:
            return 0
        is_picture = 3 in (shape[0], shape[-1]) or variables[name].dtype.kind == "b"
        return 1 if is_picture else 3

    best = [name for name in shapes if standing(name) == max(map(standing, shapes))]
    if len(best) > 1:
        raise FileError(
            f"{path} holds several arrays that could be the cube: "
            f"{', '.join(labels[name] for name in best)}. Choose one with --variable"
        )
    if len(shapes[best[0]]) > 3:
        raise FileError(f"{path} holds {labels[best[0]]}, which has more axes than a cube")
    return best[0]


def _from_matrix(path: Path, matrix: Array, image: tuple[int, int] | None, settled: bool) -> Array:
    if image is None or image[0] * image[1] not in matrix.shape:
        if not settled and max(matrix.shape) > _MOST_ASPECT * min(matrix.shape):
            raise FileError(
                f"{path} has a {size_text(matrix.shape)} matrix, which may be a list of spectra. "
                "Save it as a 3-D array, or pass --band-axis 0 if it is one image"
            )
        return matrix[None]
    spectra = matrix if matrix.shape[1] == image[0] * image[1] else matrix.T
    return spectra.reshape(-1, image[1], image[0]).transpose(0, 2, 1)  # MATLAB counts down columns


def read(path: Path, variable: str | None, band_axis: int | None) -> Cube:
    with containers.opened(path) as variables:
        name = _choose(path, variables, variable)
        array, nodata = loaded(path, variables[name]), _number(variables, _NODATA, name)
        lists = (v for v in _named(variables, _WAVELENGTHS, name) if len(sides(v)) == 1)
        wavelengths = next((loaded(path, v) for v in lists if v.size in array.shape), None)
        if band_axis is None and (stated := _number(variables, "band_axis")) in (0, 1, 2):
            band_axis = int(stated or 0)
        if array.ndim == 2:
            image = _unmixing_shape(path, variables)
            cube = Cube(bands_first(_from_matrix(path, array, image, band_axis is not None), 0))
        else:
            if band_axis is None:
                bands = None if wavelengths is None else len(wavelengths)
                customary = 2 if path.suffix.lower() == ".mat" else None
                band_axis = find_band_axis(
                    path, array, bands=bands, nodata=nodata, customary=customary
                )
            cube = Cube(bands_first(array, band_axis), band_axis=band_axis % 3)
        if wavelengths is not None:
            cube.set_wavelengths(wavelengths, _text(variables, "wavelength_?units?", name))
        cube.nodata, cube.crs = nodata, _text(variables, "crs", name)
        for transform in _named(variables, "affine_transform", name):
            cube.transform = tuple(loaded(path, transform).tolist())
    return cube
