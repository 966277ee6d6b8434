"""Turns cubes and snapshots into pictures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hsifast.io.cube import is_known

# In nm: the 28 bands of the field's standard camera (Meng, Ma and Yuan, ECCV 2020).
STANDARD_WAVELENGTHS = np.array([
    453.5, 457.5, 462.0, 466.0, 471.5, 476.5, 481.5, 487.0, 492.5, 498.0, 504.0, 510.0, 516.0,
    522.5, 529.5, 536.5, 544.0, 551.5, 558.5, 567.5, 575.5, 584.5, 594.5, 604.0, 614.5, 625.0,
    636.5, 648.0,
])  # fmt: skip

# The CIE 1931 observer as fitted by Wyman, Sloan and Shirley (JCGT 2013). A lobe is its height, its
# centre, and its widths below and above the centre.
_XYZ_LOBES = (
    [(1.056, 599.8, 37.9, 31.0), (0.362, 442.0, 16.0, 26.7), (-0.065, 501.1, 20.4, 26.2)],
    [(0.821, 568.8, 46.9, 40.5), (0.286, 530.9, 16.3, 31.1)],
    [(1.217, 437.0, 11.8, 36.0), (0.681, 459.0, 26.0, 13.8)],
)
_XYZ_TO_SRGB = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)


def _observer(nm: NDArray[Any]) -> NDArray[Any]:
    def lobe(height: float, centre: float, below: float, above: float) -> Any:
        return height * np.exp(-0.5 * ((nm - centre) / np.where(nm < centre, below, above)) ** 2)

    return np.stack([sum(lobe(*shape) for shape in lobes) for lobes in _XYZ_LOBES])


def _true_colour_weights(wavelengths: NDArray[Any] | None) -> NDArray[Any] | None:
    """(3, C), such that a flat spectrum is white."""
    if wavelengths is None or len(wavelengths) < 3:
        return None
    weights = _XYZ_TO_SRGB @ _observer(wavelengths) * np.abs(np.gradient(wavelengths))
    # Each primary sums to about 100 over the visible range. Much less, and it is not covered.
    return weights / weights.sum(1, keepdims=True) if weights.sum(1).min() > 10 else None


def describe(wavelengths: NDArray[Any] | None) -> str:
    if wavelengths is None:
        return "false colour; --wavelengths gives true colour"
    kind = "false" if _true_colour_weights(wavelengths) is None else "true"
    return f"{kind} colour, for bands from {wavelengths[0]:g} to {wavelengths[-1]:g} nm"


def linear_rgb(
    cube: NDArray[Any], wavelengths: NDArray[Any] | None, nodata: float | None = None
) -> NDArray[Any]:
    """(H, W, 3) from (C, H, W): true colour if the bands span the visible range, else false.

    Missing values are black.
    """
    weights, bands = _true_colour_weights(wavelengths), len(cube)
    if weights is None:  # the last third of the bands is red, and the first is blue
        weights = np.kron(np.eye(3)[::-1], np.ones(bands)).reshape(3, bands, 3).sum(2) / bands
    rgb = np.empty((*cube.shape[1:], 3))
    for pixels, row in zip(rgb, cube.swapaxes(0, 1), strict=True):
        known = is_known(row, nodata)
        pixels[:] = np.where(known, row, 0).T @ weights.T
    return rgb


def white_level(linear: NDArray[Any]) -> float:
    """Lets a few highlights clip, so that they do not darken all else."""
    return float(np.percentile(linear, 99.9)) or float(linear.max()) or 1.0


def to_srgb(linear: NDArray[Any], white: float) -> NDArray[np.uint8]:
    value = np.clip(linear / white, 0, 1)
    encoded = np.where(value > 0.0031308, 1.055 * value ** (1 / 2.4) - 0.055, 12.92 * value)
    return np.asarray(np.rint(255 * encoded), np.uint8)
