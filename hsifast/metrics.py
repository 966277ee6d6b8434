"""Measures of a cube's quality against the truth.

Both are (..., C, H, W), of any real dtype, and there is one float64 result for each cube. Values
that are NaN in the truth are left out. A NaN elsewhere in the cube makes the result NaN.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from hsifast.arguments.tensors import ACCUMULATORS, cast, check_real, check_shape, describe
from hsifast.arrays import takes_arrays
from hsifast.ops import scores

SSIM_WINDOW = 11

_VALUES_AT_ONCE, _VALUES_TO_CONVERT = 1 << 24, 3 << 17


def _check(cube: Tensor, truth: Tensor) -> None:
    check_real("cube", cube)
    check_real("truth", truth)
    if cube.ndim < 3 or 0 in cube.shape[-3:]:
        raise ValueError(f"{describe('cube', cube)} must be (..., C, H, W)")
    check_shape("truth", truth, cube.shape, "cube", cube)


def _sums(add_up: Callable[[Tensor, Tensor], Tensor], cube: Tensor, truth: Tensor) -> Tensor:
    """Three sums (3, N, H, ...), some rows at a time, so that temporaries stay small."""
    as_given = cube.dtype == truth.dtype and cube.dtype in ACCUMULATORS
    dtype, most = (cube.dtype, _VALUES_AT_ONCE) if as_given else (torch.float64, _VALUES_TO_CONVERT)
    rows = max(1, most * cube.shape[-2] // max(1, cube.numel()))
    pairs: Iterable[tuple[Tensor, Tensor]] = [(cube, truth)]
    if rows < cube.shape[-2]:
        pairs = zip(cube.split(rows, -2), truth.split(rows, -2), strict=True)
    parts = [
        add_up(*(cast(part, dtype).reshape(-1, *part.shape[-3:]) for part in pair))
        for pair in pairs
    ]
    return torch.cat(parts, 2) if len(parts) > 1 else parts[0]


def _check_peak(peak: float) -> None:
    if not peak > 0:
        raise ValueError(f"peak must be positive, not {peak}")


def _mean_where(values: Tensor, counted: Tensor, dims: int | tuple[int, ...]) -> Tensor:
    return values.where(counted, 0).sum(dims) / counted.sum(dims)


def _band_sums(cube: Tensor, truth: Tensor) -> tuple[Tensor, ...]:
    """The squared errors, the truth and the number of values, each (..., C)."""
    return _sums(scores.row_sums, cube, truth).sum(2).view(3, *cube.shape[:-2]).unbind()


@takes_arrays
def psnr(cube: Tensor, truth: Tensor, *, peak: float = 1.0) -> Tensor:
    """The mean over the bands of `10 log10(peak^2 / MSE)`, in dB.

    >>> psnr(torch.full((3, 4, 4), 0.6), torch.full((3, 4, 4), 0.5)).round()
    tensor(20., dtype=torch.float64)
    """
    _check(cube, truth)
    _check_peak(peak)
    squares, _, count = _band_sums(cube, truth)
    return 20 * math.log10(peak) - 10 * _mean_where((squares / count).log10(), count > 0, -1)


@takes_arrays
def ssim(cube: Tensor, truth: Tensor, *, peak: float = 1.0) -> Tensor:
    """The mean over the bands of Wang et al.'s SSIM, with their 11x11 Gaussian window.

    It is scikit-image's, and so runs on the CPU and has no gradient.
    """
    from scipy.ndimage import maximum_filter
    from skimage.metrics import structural_similarity

    _check(cube, truth)
    _check_peak(peak)
    if min(cube.shape[-2:]) < SSIM_WINDOW:
        raise ValueError(
            f"SSIM needs {SSIM_WINDOW} pixels a side; {describe('cube', cube)} lacks them"
        )
    inner = slice(SSIM_WINDOW // 2, -(SSIM_WINDOW // 2))

    def of_band(*images: Tensor) -> tuple[float, bool]:
        image, true_image = (band.detach().cpu().double().numpy() for band in images)
        mean, similarity = structural_similarity(
            image,
            true_image,
            data_range=peak,
            gaussian_weights=True,
            use_sample_covariance=False,
            full=True,
        )
        if not (gaps := np.isnan(true_image)).any():
            return mean, True
        counted = similarity[inner, inner][~maximum_filter(gaps, SSIM_WINDOW)[inner, inner]]
        return (counted.mean(), True) if counted.size else (0, False)

    bands = (whole.flatten(0, -3) for whole in (cube, truth))
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found = torch.tensor(list(pool.map(of_band, *bands)), dtype=torch.float64)
    values, counted = found.view(*cube.shape[:-2], 2).to(cube.device).unbind(-1)
    return _mean_where(values, counted > 0, -1)


@takes_arrays
def sam(cube: Tensor, truth: Tensor) -> Tensor:
    """The mean over the pixels of the angle between the two spectra, in degrees.

    Pixels whose true spectrum is zero have no angle, and are left out. A zero in `cube` is 90.
    """
    _check(cube, truth)
    sums = _sums(scores.spectrum_sums, cube, truth)
    # A floor under the roots, and not their product, keeps the gradient at black pixels finite.
    length, true_length = sums[1:].clamp(min=torch.finfo(sums.dtype).tiny).sqrt()
    cosines = sums[0] / length / true_length
    radians = _mean_where(cosines.clamp(-1, 1).acos(), sums[2] > 0, (-2, -1))
    return radians.rad2deg().view(cube.shape[:-3])


@takes_arrays
def ergas(cube: Tensor, truth: Tensor, *, ratio: float = 1.0) -> Tensor:
    """Wald's `100 ratio sqrt(mean over the bands of MSE / mean(truth)^2)`.

    `ratio` is the fine pixel's size over the coarse one's: 1 unless the task is super-resolution.
    Bands whose true mean is zero are left out.
    """
    _check(cube, truth)
    squares, total, count = _band_sums(cube, truth)
    counted = total != 0
    errors = squares * count / total.where(counted, 1).square()
    return 100 * ratio * _mean_where(errors, counted, -1).sqrt()
