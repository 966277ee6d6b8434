"""Finds which axis of a stored array holds the bands, or says that nothing settles it."""

from pathlib import Path

import numpy as np

from hsifast.io.cube import Array, FileError, is_known, size_text

_MOST_SIDE = 96  # of the sample that is examined
_LEAST_SIDE = 32  # of an image whose content is believed


def _patterns(sample: Array, axis: int) -> float:
    """About how many patterns, above the noise, the slices along an axis are made of."""
    slices = np.moveaxis(sample, axis, 0).reshape(sample.shape[axis], -1)
    energies = np.linalg.eigvalsh(slices @ slices.T)[1:]
    noise = np.median(energies) * (1.1 + (len(slices) / slices.shape[1]) ** 0.5) ** 2
    signal = (energies - noise * (len(slices) >= 8) - 1e-12).clip(0)
    return float(np.sqrt(signal).sum() ** 2 / max(signal.sum(), 1e-300))


def _by_content(array: Array, nodata: float | None) -> int | None:
    """A scene has a few kinds of spectrum, but many kinds of row and about as many of column."""
    steps = tuple(slice(None, None, -(-side // _MOST_SIDE)) for side in array.shape)
    known = is_known(array[steps], nodata)
    sample = np.where(known, array[steps], 0).astype(np.float64)
    sample /= np.abs(sample).max() or 1
    for axis in range(3):
        sample -= sample.mean(axis, keepdims=True)
    counts = [_patterns(sample, axis) for axis in range(3)]
    least, middle, most = np.argsort(counts)
    stands_out = 0 < 1.8 * counts[least] < counts[middle] and counts[most] < 2 * counts[middle]
    is_image = min(array.shape[middle], array.shape[most]) >= _LEAST_SIDE
    return int(least) if stands_out and is_image else None


def find_band_axis(
    path: Path, array: Array, *, bands: int | None, nodata: float | None, customary: int | None
) -> int:
    """`bands` is the length of a list of wavelengths, and `customary` the format's usual axis."""
    candidates = [axis for axis in range(3) if array.shape[axis] == bands] or [0, 1, 2]
    if len(candidates) == 1:
        return candidates[0]
    odd_ones = [axis for axis in candidates if array.shape.count(array.shape[axis]) == 1]
    evidence = {odd_ones[0] if len(odd_ones) == 1 else None, _by_content(array, nodata)} - {None}
    found = evidence or {customary}
    axis = found.pop()
    if not found and axis is not None and axis in candidates:
        return axis
    readings = (
        f"--band-axis {axis} for {array.shape[axis]} bands of "
        f"{size_text(array.shape[:axis] + array.shape[axis + 1 :])}"
        for axis in candidates
    )
    raise FileError(
        f"{path} does not show which axis of its {size_text(array.shape)} array holds the bands. "
        f"Pass {', or '.join(readings)}"
    )


def bands_first(array: Array, axis: int) -> Array:
    """A copy in the machine's byte order, so that no result depends on how it was stored."""
    return np.array(np.moveaxis(array, axis, 0), array.dtype.newbyteorder("="), order="C")
