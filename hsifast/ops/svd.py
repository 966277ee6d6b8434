"""The mode-3 truncated SVD. It reads the cube twice, and keeps only small matrices in between."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from hsifast.arguments import svd as arguments
from hsifast.arguments.svd import Mode3SVD
from hsifast.arguments.tensors import accumulator
from hsifast.arrays import takes_arrays
from hsifast.ops import extension
from hsifast.ops.extension import capsule, context, output
from hsifast.ops.layout import empty_cube_like
from hsifast.ops.plans import entry
from hsifast.ops.registration import Arguments, Gradients, Kernel, Needs, Stateful
from hsifast.reference import svd as reference

_ELEMENTS_PER_QR = 1 << 19


@takes_arrays
def mode3_svd(x: Tensor, rank: int) -> Mode3SVD:
    """The leading singular vectors of a cube's spectra, their values, and the eigen-images.

    With the cube unfolded to X, bands by pixels, they are U, s and Ut X. X is not centred, and the
    largest entry of each vector is positive. Gradients are finite at ties and zero values.

    Args:
        x: (N, C, H, W) or (C, H, W). A sample that is not finite gets NaN results.
        rank: From 1 to min(C, H * W).

    Returns:
        `(basis, values, coeffs)`, in the dtype of `x`. The values are in float32 at least.

    >>> basis, values, coeffs = mode3_svd(torch.ones(4, 5, 5), 1)
    >>> basis.T, values, coeffs.shape
    (tensor([[0.5000, 0.5000, 0.5000, 0.5000]]), tensor([10.]), torch.Size([1, 5, 5]))
    """
    return Mode3SVD(*_svd(x, rank))


@takes_arrays
def mode3_lowrank(x: Tensor, rank: int) -> Tensor:
    """The nearest cube whose spectra span `rank` dimensions: `basis @ coeffs` of `mode3_svd`.

    >>> torch.linalg.matrix_rank(mode3_lowrank(torch.rand(8, 5, 5), 2).flatten(1))
    tensor(2)
    """
    return _lowrank(x, rank)


def _from_qr(x: Tensor) -> tuple[Tensor, Tensor]:
    """A Gram matrix would halve float64's digits. This takes R a block of pixels at a time."""
    samples, bands, _, width = x.shape
    pixels = max(8 * bands, _ELEMENTS_PER_QR // (samples * bands))
    triangle = x.new_empty(samples, bands, 0)
    for rows in x.split(max(1, pixels // width), 2):
        for block in rows.split(pixels, 3):
            stacked = torch.cat([triangle, block.flatten(2)], 2)
            triangle = torch.linalg.qr(stacked.mT, "r").R.mT
    finite = triangle.isfinite().flatten(1).all(1)[:, None]
    driver = "gesvd" if x.is_cuda else None
    _, values, vectors = torch.linalg.svd(triangle.mT.where(finite[..., None], 0), driver=driver)
    return vectors, pad(values, (0, bands - values.shape[1])).where(finite, torch.nan)


def _from_gram(gram: Tensor) -> tuple[Tensor, Tensor]:
    finite = gram.diagonal(0, 1, 2).isfinite().all(1, keepdim=True)
    squares, vectors = torch.linalg.eigh(gram.where(finite[..., None], 0).tril_())
    return vectors.mT.flip(1), squares.flip(1).clamp_(min=0).sqrt_().where(finite, torch.nan)


def _scratch(x: Tensor, state: Tensor, backward: bool, lowrank: bool) -> Tensor:
    size = extension.native.svd_scratch_size(capsule(x), capsule(state), backward, lowrank)
    return state.new_empty(size)


def _from_library(x: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    if x.dtype == torch.float64:
        return _from_qr(x)
    scratch = output(_scratch(x, state, False, False))
    extension.native.svd_gram(capsule(x), output(state), scratch, context(x))
    return _from_gram(state[:, : x.shape[1], : x.shape[1]])


class _Mode3(Stateful):
    def scratch(self, outputs: Arguments, x: Tensor, rank: int) -> tuple[Tensor]:
        return (_scratch(x, outputs[-1], False, self.results == 1),)

    def call(
        self, capsules: Sequence[Any], options: Arguments, context: Any, given: Any = None
    ) -> None:
        x, *results, state, scratch = capsules
        factors = (None, None, None, *results) if self.results == 1 else (*results, None)
        extension.native.svd_forward(x, given, factors, state, scratch, context)

    def is_one_call(self, x: Tensor, rank: int) -> bool:
        in_kernels = x.dtype != torch.float64 and x.shape[1] <= extension.native.svd_most_bands
        return in_kernels or len(x) == 0

    def launch(self, out: Any, x: Tensor, rank: int) -> None:
        if self.is_one_call(x, rank):
            return super().launch(out, x, rank)
        given = tuple(capsule(part.contiguous()) for part in _from_library(x, out[-1]))
        fresh = (*out, *self.scratch(out, x, rank))
        self.call([capsule(x), *map(output, fresh)], (rank,), context(x), given)

    def allocate_state(self, x: Tensor, rank: int) -> Tensor:
        samples, bands = x.shape[:2]
        return x.new_empty(samples, bands + rank + 5, bands // 4 * 4 + 4, dtype=torch.float64)


class Mode3Svd(_Mode3):
    schema = "mode3_svd(Tensor x, SymInt rank) -> (Tensor, Tensor, Tensor, Tensor)"
    reference = staticmethod(reference.factors)
    results = 3

    def allocate(self, x: Tensor, rank: int) -> tuple[Tensor, ...]:
        samples, bands, height, width = x.shape
        return (
            x.new_empty(samples, bands, rank),
            x.new_empty(samples, rank, dtype=accumulator(x.dtype)),
            empty_cube_like(x, (samples, rank, height, width)),
            self.allocate_state(x, rank),
        )

    def fused_backward(
        self, grads: Gradients, needs: Needs, x: Tensor, state: Tensor, rank: int
    ) -> Gradients:
        return (_backward(x, state, *grads, None),)


class Mode3Lowrank(_Mode3):
    schema = "mode3_lowrank(Tensor x, SymInt rank) -> (Tensor, Tensor)"
    reference = staticmethod(reference.lowrank)

    def allocate(self, x: Tensor, rank: int) -> tuple[Tensor, Tensor]:
        return empty_cube_like(x, x.shape), self.allocate_state(x, rank)

    def fused_backward(
        self, grad: Tensor, needs: Needs, x: Tensor, state: Tensor, rank: int
    ) -> Gradients:
        return (_backward(x, state, None, None, None, grad),)


class Mode3Backward(Kernel):
    schema = (
        "mode3_backward(Tensor x, Tensor state, Tensor? basis, Tensor? values, Tensor? coeffs,"
        " Tensor? lowrank) -> Tensor"
    )

    def allocate(self, x: Tensor, *others: Tensor | None) -> Tensor:
        return empty_cube_like(x, x.shape)

    def launch(self, out: Tensor, x: Tensor, state: Tensor, *grads: Tensor | None) -> None:
        state = state.contiguous()
        scratch = output(_scratch(x, state, True, grads[3] is not None))
        extension.native.svd_backward(
            capsule(x), capsule(state), tuple(map(capsule, grads)), output(out), scratch, context(x)
        )


_svd = entry(arguments.mode3, Mode3Svd())
_lowrank = entry(arguments.mode3, Mode3Lowrank())
_backward = Mode3Backward()
