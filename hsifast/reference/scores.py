"""The sums behind the metrics, as csrc/scores/scores.h defines them."""

import torch
from torch import Tensor


def _known(cube: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    known = ~truth.isnan()
    return cube.double().where(known, 0), truth.double().where(known, 0), known


def row_sums(cube: Tensor, truth: Tensor) -> Tensor:
    found, right, known = _known(cube, truth)
    return torch.stack([term.sum(3).mT for term in ((found - right).square(), right, known)])


def spectrum_sums(cube: Tensor, truth: Tensor) -> Tensor:
    found, right, _ = _known(cube, truth)
    return torch.stack([(found * right).sum(1), found.square().sum(1), right.square().sum(1)])
