"""Measures of a cube's quality against the truth.

Both are (..., C, H, W), of any real dtype, and there is one float64 result for each cube. Values
that are NaN in the truth are left out. A NaN elsewhere in the cube makes the result NaN.
"""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vector_norm

from hsifast import ops
from hsifast.arguments.tensors import cast, check_real, check_shape, describe
from hsifast.arrays import takes_arrays

SSIM_WINDOW = 11

_BYTES_AT_ONCE = 12 << 20
_WITHIN_FLOAT32 = {torch.float32, torch.float16, torch.bfloat16}
_LEAST_FLOAT32_ERROR = 1e-30


def _check(cube: Tensor, truth: Tensor) -> None:
    check_real("cube", cube)
    check_real("truth", truth)
    if cube.ndim < 3 or 0 in cube.shape[-3:]:
        raise ValueError(f"{describe('cube', cube)} must be (..., C, H, W)")
    check_shape("truth", truth, cube.shape, "cube", cube)


def _slices(
    cube: Tensor, truth: Tensor, dim: int, dtype: torch.dtype, most_bytes: int = _BYTES_AT_ONCE
) -> Iterator[tuple[Tensor, Tensor]]:
    """Parts of both that fit the cache, in this dtype."""
    length = cube.shape[dim]
    size = max(1, most_bytes * length // max(1, cube.numel() * dtype.itemsize))
    for start in range(0, length, size):
        found, right = (
            cast(
                whole if size >= length else whole.narrow(dim, start, min(size, length - start)),
                dtype,
            )
            for whole in (cube, truth)
        )
        yield found, right


def _joined(parts: list[Tensor], dim: int) -> Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]


def _check_peak(peak: float) -> None:
    if not peak > 0:
        raise ValueError(f"peak must be positive, not {peak}")


def _mean_where(values: Tensor, counted: Tensor, dims: int | tuple[int, ...]) -> Tensor:
    return values.where(counted, 0).sum(dims) / counted.sum(dims)


def _float32_errors(cube: Tensor, truth: Tensor) -> Tensor | None:
    """Each band's mean squared error, to six digits. None at gaps, or beyond float32's range."""
    if not (cube.dtype in _WITHIN_FLOAT32 and truth.dtype in _WITHIN_FLOAT32 and cube.numel()):
        return None
    rows = [vector_norm(a - b, dim=-1) for a, b in _slices(cube, truth, -3, torch.float32)]
    errors = _joined(rows, -2).double().square().sum(-1) / cube.shape[-2:].numel()
    least, most = map(float, errors.detach().aminmax())
    return errors if least > _LEAST_FLOAT32_ERROR and most < torch.inf else None


def _errors_and_means(cube: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Each band's mean squared error, and the truth's mean, which is NaN if it has no values."""
    errors, means = [], []
    for found, right in _slices(cube, truth, -3, torch.float64, _BYTES_AT_ONCE // 4):
        squares, mean = (found - right).square(), right.mean((-2, -1))
        whole = not mean.isnan().any()
        errors.append(
            squares.mean((-2, -1)) if whole else _mean_where(squares, ~right.isnan(), (-2, -1))
        )
        means.append(mean if whole else right.nanmean((-2, -1)))
    return _joined(errors, -1), _joined(means, -1)


@takes_arrays
def psnr(cube: Tensor, truth: Tensor, *, peak: float = 1.0) -> Tensor:
    """The mean over the bands of `10 log10(peak^2 / MSE)`, in dB.

    >>> psnr(torch.full((3, 4, 4), 0.6), torch.full((3, 4, 4), 0.5)).round()
    tensor(20., dtype=torch.float64)
    """
    _check(cube, truth)
    _check_peak(peak)
    if (errors := _float32_errors(cube, truth)) is not None:
        return 20 * math.log10(peak) - 10 * errors.log10().mean(-1)
    errors, means = _errors_and_means(cube, truth)
    return _mean_where(10 * (peak**2 / errors).log10(), ~means.isnan(), -1)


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
    sums = []
    for pair in _slices(cube, truth, -2, torch.float64, _BYTES_AT_ONCE // 4):
        found, right = (part.flatten(0, -4) if part.ndim > 4 else part for part in pair)
        # With no dispersion, a snapshot is each pixel's dot product of the cube and the mask.
        true_squares = ops.cassi_forward(right, right, step=0)
        if true_squares.sum().isnan():
            found, right = found.where(~right.isnan(), 0), right.nan_to_num()
            true_squares = ops.cassi_forward(right, right, step=0)
        sums.append([*(ops.cassi_forward(found, x, step=0) for x in (right, found)), true_squares])
    product, squares, true_squares = (_joined([*parts], -2) for parts in zip(*sums, strict=True))
    cosines = product / (squares.sqrt() * true_squares.sqrt()).clamp(min=1e-300)
    radians = _mean_where(cosines.clamp(-1, 1).acos(), true_squares > 0, (-2, -1))
    return radians.rad2deg().view(cube.shape[:-3])


@takes_arrays
def ergas(cube: Tensor, truth: Tensor, *, ratio: float = 1.0) -> Tensor:
    """Wald's `100 ratio sqrt(mean over the bands of MSE / mean(truth)^2)`.

    `ratio` is the fine pixel's size over the coarse one's: 1 unless the task is super-resolution.
    Bands whose true mean is zero are left out.
    """
    _check(cube, truth)
    if (errors := _float32_errors(cube, truth)) is None:
        errors, means = _errors_and_means(cube, truth)
    else:
        means = truth.sum(-1, dtype=torch.float32).double().mean(-1) / truth.shape[-1]
    return 100 * ratio * _mean_where(errors / means.square(), means.abs() > 0, -1).sqrt()
