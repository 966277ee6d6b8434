"""How much noise each band of a cube has, and how many dimensions of signal stand out from it."""

import math

import torch
from torch import Tensor

MOST_RANK = 32

_MOST_SAMPLES = 16384
_ROUNDS = 12
_MAD_OF_A_NORMAL = 0.6745


def _finest_detail(cube: Tensor, missing: Tensor | None) -> Tensor:
    """(C, n): a difference across 2x2 blocks. It keeps white noise, and loses stripes.

    A sample that touches a missing value is NaN.
    """
    _, height, width = cube.shape
    down, across = min(2, height), min(2, width)
    blocks = torch.arange(height // down * (width // across), device=cube.device)
    rows, columns = blocks // (width // across) * down, blocks % (width // across) * across
    corners = [(i, j) for i in range(down) for j in range(across)]
    if missing is not None:
        void = missing.all(0)
        whole = ~torch.stack([void[rows + i, columns + j] for i, j in corners]).any(0)
        rows, columns = rows[whole], columns[whole]
    spread = torch.linspace(0, len(rows) - 1, min(len(rows), _MOST_SAMPLES), dtype=torch.float64)
    rows, columns = rows[spread.long()], columns[spread.long()]
    total = cube.new_zeros(len(cube), len(rows))
    for i, j in corners:
        values = cube[:, rows + i, columns + j]
        if missing is not None:
            values.masked_fill_(missing[:, rows + i, columns + j], torch.nan)
        total.add_(values, alpha=(-1) ** (i + j) / math.sqrt(len(corners)))
    return total


def _robust_deviation(details: Tensor) -> Tensor:
    if not details.numel():
        return details.new_zeros(len(details))
    return details.abs().nanmedian(1).values.nan_to_num() / _MAD_OF_A_NORMAL


def spatial_noise(images: Tensor) -> Tensor:
    """Each image's noise, as far as it alone can tell. Texture adds to it."""
    return _robust_deviation(_finest_detail(images, None))


def band_noise(cube: Tensor, missing: Tensor | None) -> Tensor:
    """(C,): the deviation of what is unrelated both to neighbouring pixels and to other bands.

    It is a factor analysis. From all the variance being noise, each round whitens the bands, and
    takes away the components that then stand out.
    """
    details = _finest_detail(cube, missing)
    bands, count = details.shape
    alone = _robust_deviation(details)
    if bands < 3 or count < 8:
        return alone
    present = details.isfinite().double().mean(1)
    # With gaps at zero, a band's own variance shrinks less than its covariances do.
    samples = details.nan_to_num().double() / present.clamp(min=1e-9)[:, None]
    covariance = samples @ samples.T / count
    covariance.diagonal().mul_(present)
    variance = covariance.diagonal() + 1e-30
    least, edge = 1e-10 * variance, (1.05 + math.sqrt(bands / count)) ** 2
    for _ in range(_ROUNDS):
        values, vectors = torch.linalg.eigh(covariance * variance.rsqrt().outer(variance.rsqrt()))
        signal = min(int((values > edge).sum()), bands // 2, count // 2)
        shares = vectors[:, : bands - signal].square()
        change = shares @ values[: bands - signal] / shares.sum(1).clamp(min=1e-12)
        change *= count / (count - signal)
        variance, before = (variance * change).maximum(least), variance
        if (variance / before).log().abs().max() < 0.02:
            break
    # Few bands cannot explain all of each other's texture.
    return variance.sqrt().float().minimum(alone * (1.5 if bands >= 8 else 1))


def signal_rank(values: Tensor, bands: int, pixels: int) -> int:
    """How many singular values of a cube with unit noise exceed the largest that noise gives."""
    return max(1, int((values > math.sqrt(bands) + math.sqrt(pixels)).sum()))
