"""Finds the stripes that are constant down a whole column.

How each step from one column to the next varies down the image owes nothing to such stripes, so it
shows which spectra the scene's own steps have. The stripes are then the few offsets that make the
mean steps look like those.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, pad

from hsifast import ops
from hsifast.models.noise import MOST_RANK

_ROUNDS, _SOLVER_STEPS = 8, 10
_FEWEST_ROWS, _MEDIAN_WINDOW = 12, 7
_CLEAR, _DOUBT = 25.0, 2.2  # in squared deviations
_MEDIAN_OF_A_SQUARE, _CHANCE = 0.455, 2.5
_LEAST_UNLIKE, _AGREEMENT = 0.3, 15.0
_COHERENCE = 4.0  # a scene's steps do not average out down a column as well as noise does


def column_offsets(blocks: Tensor, live: Tensor) -> Tensor:
    """(C, 1, W), from a (C, R, W) cube with unit noise. `live`, (R, W), marks what was measured."""
    bands, _, width = blocks.shape
    steps, counted = blocks.diff(dim=2) / 2**0.5, (live[:, 1:] & live[:, :-1]).float()
    counted *= counted.sum(0) >= _FEWEST_ROWS
    if width < 4 or not counted.any():
        return blocks.new_zeros(bands, 1, width)
    deviations = (steps - _weighted_mean(steps, counted)[:, None]) * counted

    samples = int(counted.sum())
    basis, values, coeffs = ops.mode3_svd(deviations, min(MOST_RANK, bands, samples))
    excess = (values.square() / samples - (1 + (bands / samples) ** 0.5) ** 2).clamp(min=0)
    # Edges and small objects would pull a plain mean. One weight serves all bands of a block.
    energies = deviations.square().sum(0) - torch.tensordot(excess / (1 + excess), coeffs**2, 1)
    weights = counted / (energies / (1.5 * bands + 3)).clamp(min=1).square()
    mean_steps = _weighted_mean(steps, weights)
    counts = weights.sum(0).square() / weights.square().sum(0).clamp(min=1e-30)

    # A clean cube's signal may be a million times its noise, which float32 could not tell apart.
    basis = torch.linalg.qr(basis.double()).Q
    discounted = basis * (1 - 1 / (1 + _COHERENCE * excess.double().clamp(max=1e9)))
    own_precision = (1 - (discounted * basis).sum(1, keepdim=True)).clamp(min=1e-12)

    def precision(spectra: Tensor) -> Tensor:
        return spectra.addmm(discounted, basis.T @ spectra, alpha=-1)

    offsets = _sparse_offsets(mean_steps.double(), counts.double(), precision, own_precision)

    # Offsets with a spectrum of the scene's are the scene's own, unless they are narrow and all
    # the blocks of their column agree on them, as with dust on a slit.
    unlike = (offsets * precision(offsets)).sum(0)
    like_scene = unlike < _LEAST_UNLIKE * (offsets.square() * own_precision).sum(0)
    shares = basis.T @ offsets
    quarters = adaptive_avg_pool2d(pad(coeffs, (1, 1)).diff(dim=2) / 2, (4, width))
    spread = quarters.square().mean(1) / 3  # the variance of their mean
    narrow = shares.abs().minimum(pad(shares, (1, 1)).diff(n=2, dim=1).abs() / 2)
    agreed = narrow.square() > _AGREEMENT * (spread + spread.mean(1, keepdim=True))
    doubtful = like_scene & ~agreed & (excess > 1)[:, None]
    return (2**0.5 * (offsets - basis @ (shares * doubtful))).float()[:, None]


def _weighted_mean(steps: Tensor, weights: Tensor) -> Tensor:
    return (steps * weights).sum(1) / weights.sum(0).clamp(min=1e-30)


def _sparse_offsets(
    steps: Tensor, counts: Tensor, precision: Callable[[Tensor], Tensor], own_precision: Tensor
) -> Tensor:
    """Reweighted least squares. Each offset has a variance of its own, and most fall to zero."""
    # A running median follows wide bars and edges, and so leaves them out of the first guess.
    profile, reach = pad(steps.cumsum(1), (1, 0)), _MEDIAN_WINDOW // 2
    windows = pad(profile, (reach, reach), "reflect").unfold(1, _MEDIAN_WINDOW, 1)
    offsets = profile - windows.median(2).values
    measured = pad(counts, (1, 0)) + pad(counts, (0, 1)) > 0
    for turn in range(_ROUNDS):
        misfit = steps - offsets.diff(dim=1)
        energies = counts * (misfit * precision(misfit)).mean(0)
        trust = counts / energies.clamp(min=1)

        def pull(misfit: Tensor, trust: Tensor = trust) -> Tensor:
            return -pad(precision(misfit) * trust, (1, 1)).diff(dim=1)

        stiffness = (own_precision * (pad(trust, (1, 0)) + pad(trust, (0, 1)))).clamp(min=1e-20)
        alone = offsets + pull(misfit) / stiffness
        # The rarer clear stripes are, the more it takes to believe in one.
        clear = (alone.square() * stiffness > _CLEAR)[:, measured].float().mean()
        doubt = min(1, 2 * turn / _ROUNDS) * (_DOUBT * -clear.clamp(min=1e-6).log()).clamp(min=4)
        variances = (alone.square() - doubt / stiffness).clamp(min=0)
        # A pushbroom sensor has a small offset in every column. Most then exceed their noise.
        unlike_scene = precision(alone)[:, measured].square() / own_precision
        typical = unlike_scene.median(1, keepdim=True).values / _MEDIAN_OF_A_SQUARE
        variances += (typical - _CHANCE / (2 * own_precision * counts.max())).clamp(min=0)
        offsets = _solve(lambda v: pull(v.diff(dim=1)), pull(steps), variances, stiffness, offsets)
    return offsets


def _solve(
    apply: Callable[[Tensor], Tensor],
    target: Tensor,
    variances: Tensor,
    diagonal: Tensor,
    x: Tensor,
) -> Tensor:
    """Conjugate gradients on (apply + 1 / variances) x = target. A zero variance pins x at zero."""
    free = variances > 0
    ridge = free / variances.clamp(min=1e-20)
    inverse, x = free / (diagonal + ridge), x * free
    residual = target - apply(x) - ridge * x
    direction, before = torch.zeros_like(x), x.new_ones(())
    for _ in range(_SOLVER_STEPS):
        scaled = inverse * residual
        size = (residual * scaled).sum()
        direction, before = scaled + size / before * direction, size.clamp(min=1e-30)
        image = apply(direction).addcmul_(ridge, direction)
        length = size / (direction * image).sum().clamp(min=1e-30)
        x, residual = x + length * direction, residual - length * image
    return x
