"""The sums behind the metrics. Where derivatives are wanted, they are the reference's."""

from collections.abc import Callable

import torch
from torch import Tensor

from hsifast.ops import extension
from hsifast.ops.registration import is_direct, records
from hsifast.reference import scores as reference


def _sums(plain: Callable[..., Tensor], kept_axis: int, cube: Tensor, truth: Tensor) -> Tensor:
    pair = cube, truth
    if cube.is_meta or not is_direct(pair) or records(pair) or not extension.has_kernels(cube):
        return plain(*pair)
    sums = cube.new_empty((3, len(cube), cube.shape[2], cube.shape[kept_axis]), dtype=torch.float64)
    kernel = getattr(extension.native, plain.__name__)
    kernel(*map(extension.capsule, pair), extension.output(sums), extension.context(cube))
    return sums


def row_sums(cube: Tensor, truth: Tensor) -> Tensor:
    """(3, N, H, C): along each row, the squared errors, the truth, and the number of values."""
    return _sums(reference.row_sums, 1, cube, truth)


def spectrum_sums(cube: Tensor, truth: Tensor) -> Tensor:
    """(3, N, H, W): along each spectrum, `cube * truth`, `cube^2` and `truth^2`."""
    return _sums(reference.spectrum_sums, 3, cube, truth)
