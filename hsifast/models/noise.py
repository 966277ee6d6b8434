"""How much noise each band of a cube has, and how many dimensions of signal stand out from it."""

import math

import torch
from torch import Tensor

MOST_RANK = 32

_MOST_SAMPLES = 16384
_LEAST_PRESENT = 0.5
_ROUNDS = 12
_MARGIN = 1.015  # for the error in the noise levels
_MAD_OF_A_NORMAL = 0.6745


def _finest_detail(cube: Tensor, missing: Tensor | None) -> Tensor:
    """(C, n): a difference across 2x2 blocks. It keeps white noise, and loses stripes.

    A sample that touches a missing value is NaN.
    """
    live = torch.ones_like(cube[0], dtype=torch.bool) if missing is None else ~missing.all(0)
    for down, across in ((2, 2), (1, 2), (2, 1)):  # pairs, if the gaps or the sides allow no more
        corners = [(i, j) for i in range(down) for j in range(across)]
        height, width = len(live) // down * down, live.shape[1] // across * across
        whole = torch.stack([live[i:height:down, j:width:across] for i, j in corners]).all(0)
        rows, columns = whole.nonzero().T * torch.tensor([[down], [across]], device=cube.device)
        if len(rows):
            break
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
    """(C,): the deviation of what is unrelated both to neighbouring pixels and to other bands."""
    details = _finest_detail(cube, missing)
    levels = _robust_deviation(details)
    full = details.isfinite().float().mean(1) >= _LEAST_PRESENT
    if full.sum() >= 3 and details.shape[1] >= 8:
        # Few bands cannot explain all of each other's texture.
        most = levels[full] * (1.5 if full.sum() >= 8 else 1)
        levels[full] = _unexplained(details[full]).minimum(most)
    return levels


def _unexplained(details: Tensor) -> Tensor:
    """A factor analysis. From all the variance being noise, each round whitens the bands, and takes
    away the components that then stand out."""
    (bands, count), present = details.shape, details.isfinite().double().mean(1)
    # With gaps at zero, a band's own variance shrinks less than its covariances do.
    samples = details.nan_to_num().double() / present[:, None]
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
    return variance.sqrt().float()


def signal_rank(values: Tensor, bands: int, pixels: int) -> int:
    """How many singular values of a cube with unit noise exceed the largest that noise gives."""
    return max(1, int((values > _MARGIN * (math.sqrt(bands) + math.sqrt(pixels))).sum()))
