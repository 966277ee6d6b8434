"""Measures of a cube's quality against the truth.

Both are (..., C, H, W), of any real dtype, and there is one float64 result for each cube. Values
that are NaN in the truth are left out. A NaN elsewhere in the cube makes the result NaN.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from hsifast.arguments.tensors import check_real, check_shape, describe
from hsifast.arrays import takes_arrays

SSIM_WINDOW = 11


def _bands(cube: Tensor, truth: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """In float64, one at a time, which keeps them in the cache."""
    check_real("cube", cube)
    check_real("truth", truth)
    if cube.ndim < 3 or 0 in cube.shape[-3:]:
        raise ValueError(f"{describe('cube', cube)} must be (..., C, H, W)")
    check_shape("truth", truth, cube.shape, "cube", cube)
    for band, true_band in zip(cube.unbind(-3), truth.unbind(-3), strict=True):
        yield band.double(), true_band.double()


def _check_peak(peak: float) -> None:
    if not peak > 0:
        raise ValueError(f"peak must be positive, not {peak}")


def _mean_where(values: Tensor, counted: Tensor, dims: int | tuple[int, ...]) -> Tensor:
    return values.where(counted, 0).sum(dims) / counted.sum(dims)


def _errors_and_means(cube: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Each band's mean squared error, and the truth's mean, which is NaN if it has no values."""
    errors, means = [], []
    for band, true_band in _bands(cube, truth):
        squares, mean = (band - true_band).square(), true_band.mean((-2, -1))
        whole = not mean.isnan().any()
        errors.append(
            squares.mean((-2, -1)) if whole else _mean_where(squares, ~true_band.isnan(), (-2, -1))
        )
        means.append(mean if whole else true_band.nanmean((-2, -1)))
    return torch.stack(errors, -1), torch.stack(means, -1)


@takes_arrays
def psnr(cube: Tensor, truth: Tensor, *, peak: float = 1.0) -> Tensor:
    """The mean over the bands of `10 log10(peak^2 / MSE)`, in dB.

    >>> psnr(torch.full((3, 4, 4), 0.6), torch.full((3, 4, 4), 0.5)).round()
    tensor(20., dtype=torch.float64)
    """
    _check_peak(peak)
    errors, means = _errors_and_means(cube, truth)
    return _mean_where(10 * (peak**2 / errors).log10(), ~means.isnan(), -1)


@takes_arrays
def ssim(cube: Tensor, truth: Tensor, *, peak: float = 1.0) -> Tensor:
    """The mean over the bands of Wang et al.'s SSIM, with their 11x11 Gaussian window.

    It is scikit-image's, and so runs on the CPU and has no gradient.
    """
    from skimage.metrics import structural_similarity

    _check_peak(peak)
    edge, means, counts = SSIM_WINDOW // 2, [], []
    for band, true_band in _bands(cube, truth):
        if min(band.shape[-2:]) < SSIM_WINDOW:
            raise ValueError(
                f"SSIM needs {SSIM_WINDOW} pixels a side; {describe('cube', cube)} lacks them"
            )
        images = (part.detach().cpu().reshape(-1, *band.shape[-2:]) for part in (band, true_band))
        for image, true_image in zip(*images, strict=True):
            _, similarity = structural_similarity(
                image.numpy(),
                true_image.numpy(),
                data_range=peak,
                gaussian_weights=True,
                use_sample_covariance=False,
                full=True,
            )
            inner = torch.from_numpy(similarity)[edge:-edge, edge:-edge]
            whole = torch.ones_like(inner, dtype=torch.bool)
            if (gaps := true_image.isnan()).any():
                whole = torch.max_pool2d(gaps[None].float(), SSIM_WINDOW, 1)[0] == 0
            means.append(_mean_where(inner, whole, (0, 1)))
            counts.append(whole.any())
    values, counted = (
        torch.stack(part).view(cube.shape[-3], *cube.shape[:-3]) for part in (means, counts)
    )
    return _mean_where(values, counted, 0).to(cube.device)


@takes_arrays
def sam(cube: Tensor, truth: Tensor) -> Tensor:
    """The mean over the pixels of the angle between the two spectra, in degrees.

    Pixels whose true spectrum is zero have no angle, and are left out. A zero in `cube` is 90.
    """
    product = squares = true_squares = torch.zeros((), dtype=torch.float64)
    for band, true_band in _bands(cube, truth):
        if true_band.sum().isnan():
            band, true_band = band.where(~true_band.isnan(), 0), true_band.nan_to_num()
        product = product + band * true_band
        squares, true_squares = squares + band * band, true_squares + true_band * true_band
    cosines = product / (squares.sqrt() * true_squares.sqrt()).clamp(min=1e-300)
    return _mean_where(cosines.clamp(-1, 1).acos().rad2deg(), true_squares > 0, (-2, -1))


@takes_arrays
def ergas(cube: Tensor, truth: Tensor, *, ratio: float = 1.0) -> Tensor:
    """Wald's `100 ratio sqrt(mean over the bands of MSE / mean(truth)^2)`.

    `ratio` is the fine pixel's size over the coarse one's: 1 unless the task is super-resolution.
    Bands whose true mean is zero are left out.
    """
    errors, means = _errors_and_means(cube, truth)
    return 100 * ratio * _mean_where(errors / means.square(), means.abs() > 0, -1).sqrt()
