"""The arguments and results of the mode-3 SVD."""

from typing import NamedTuple

from torch import Tensor

from hsifast.arguments.tensors import Call, batch, check_leading, describe, whole_number


class Mode3SVD(NamedTuple):
    """`x` is about `basis @ coeffs` along its bands. Without a batch, there is no `N`."""

    basis: Tensor  # (N, C, r), orthonormal columns
    values: Tensor  # (N, r), largest first
    coeffs: Tensor  # (N, r, H, W), the eigen-images


def mode3(x: Tensor, rank: int) -> Call:
    batched = check_leading("x", x, "CHW")
    rank, (bands, height, width) = whole_number("rank", rank), x.shape[-3:]
    if rank < 1 or rank > bands or rank > height * width:
        raise ValueError(
            f"rank must be from 1 to min(C, H * W) = {min(bands, height * width)} "
            f"for {describe('x', x)}, not {rank}"
        )
    return batched, (batch(x, batched), rank)


def named(batched: bool, basis: Tensor, values: Tensor, coeffs: Tensor) -> Mode3SVD:
    return Mode3SVD(basis, values, coeffs) if batched else Mode3SVD(basis[0], values[0], coeffs[0])
