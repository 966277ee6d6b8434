"""Keeps what the leading components miss: objects too small to weigh in a cube's SVD.

The residual is a contiguous (C, H, W) cube of unit noise with `freedom` dimensions left.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

_MOST_DIRECTIONS = 8
_CANDIDATES = 512


def _threshold(energies: Tensor, freedom: int) -> float:
    """An energy that noise alone reaches at none of these pixels (Laurent and Massart's bound)."""
    surprise = math.log(100 * energies.numel())
    live = energies[energies > 0]
    typical = max(1.0, float(live.median()) / freedom) if len(live) else 1.0
    return typical * (freedom + 2 * math.sqrt(freedom * surprise) + 2 * surprise)


def _block_sums(band: Tensor) -> Tensor:
    padded = pad(band, (1, 1, 1, 1))
    rows = (padded[:-2] + padded[1:-1]).add_(padded[2:])
    return (rows[:, :-2] + rows[:, 1:-1]).add_(rows[:, 2:])


def directions(residual: Tensor, freedom: int) -> Tensor:
    """(C, K), orthonormal: the spectra of the 3x3 blocks that stand out, strongest first."""
    bands, height, width = residual.shape
    energies = residual.new_zeros(height, width)
    for band in residual:
        sums = _block_sums(band)
        energies.addcmul_(sums, sums)
    threshold = 9 * _threshold(energies / 9, freedom)
    places = energies.flatten().topk(min(_CANDIDATES, energies.numel())).indices
    spectra = residual.new_zeros(bands, len(places))
    for i in (-1, 0, 1):
        for j in (-1, 0, 1):
            rows, columns = places // width + i, places % width + j
            inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
            spectra += residual[:, rows % height, columns % width] * inside
    found = residual.new_zeros(bands, 0)
    for _ in range(min(_MOST_DIRECTIONS, freedom)):
        energy, strongest = spectra.square().sum(0).max(0)
        if energy <= threshold:
            break
        direction = spectra[:, strongest, None] / energy.sqrt()
        spectra -= direction @ (direction.T @ spectra)
        found = torch.cat([found, direction], 1)
    return found


def shrink_(residual: Tensor, freedom: int) -> None:
    """Zeroes the pixels that noise explains. Those far above it stay almost whole."""
    energies = residual.new_zeros(residual.shape[1:])
    for band in residual:
        energies.addcmul_(band, band)
    residual *= (1 - _threshold(energies, freedom) / energies).clamp_(min=0)
