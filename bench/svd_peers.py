"""What a user can get elsewhere for the mode-3 SVD. Each gives (basis, values, coeffs)."""

from typing import Any

import pytest
import torch
from torch import Tensor

Factors = tuple[Any, Any, Any]


def _from_pixels_by_bands(x: Tensor, rank: int, left: Any, values: Any, rows: Any) -> Factors:
    coeffs = (left[..., :rank] * values[:, None, :rank]).swapaxes(1, 2)
    return rows[:, :rank].swapaxes(1, 2), values[:, :rank], coeffs


def linalg_svd(x: Tensor, rank: int, driver: str | None = None) -> Factors:
    if driver and not x.is_cuda:
        pytest.skip("a CUDA driver")
    found = torch.linalg.svd(x.flatten(2).mT, full_matrices=False, driver=driver)
    return _from_pixels_by_bands(x, rank, *found)


def gram_eigh(x: Tensor, rank: int, chunk: int) -> Factors:
    matrix = x.flatten(2)
    gram = matrix.new_zeros(*matrix.shape[:2], matrix.shape[1], dtype=torch.float64)
    for part in matrix.split(chunk, 2):
        wide = part.double()
        gram.baddbmm_(wide, wide.mT)
    squares, vectors = torch.linalg.eigh(gram)
    basis = vectors[..., -rank:].flip(2).to(x.dtype)
    return basis, squares[:, -rank:].flip(1).sqrt().to(x.dtype), basis.mT @ matrix


def svd_lowrank(x: Tensor, rank: int) -> Factors:
    left, values, right = torch.svd_lowrank(x.flatten(2).mT, rank + 4)
    return _from_pixels_by_bands(x, rank, left, values, right.mT)


def tensorly_svd(x: Tensor, rank: int) -> Factors:
    """It has no batches."""
    tensorly = pytest.importorskip("tensorly")
    with tensorly.backend_context("pytorch"):
        found = [tensorly.svd_interface(cube.flatten(1).T, n_eigenvecs=rank) for cube in x]
    return _from_pixels_by_bands(x, rank, *map(torch.stack, zip(*found, strict=True)))


def cupy_svd(x: Any, rank: int) -> Factors:
    linalg = pytest.importorskip("cupy").linalg
    found = linalg.svd(x.reshape(*x.shape[:2], -1).swapaxes(1, 2), full_matrices=False)
    return _from_pixels_by_bands(x, rank, *found)
