"""The mode-3 truncated SVD. It reads the cube twice, and keeps only small matrices in between."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from hsifast.arguments import svd as arguments
from hsifast.arguments.svd import Mode3SVD
from hsifast.arguments.tensors import accumulator, unbatch
from hsifast.arrays import takes_arrays
from hsifast.ops import extension
from hsifast.ops.extension import capsule, context, output
from hsifast.ops.layout import empty_cube_like
from hsifast.ops.registration import Gradients, Kernel, Needs, Stateful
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
    batched, call = arguments.mode3(x, rank)
    return arguments.named(batched, *_svd(*call)[:3])


@takes_arrays
def mode3_lowrank(x: Tensor, rank: int) -> Tensor:
    """The nearest cube whose spectra span `rank` dimensions: `basis @ coeffs` of `mode3_svd`.

    >>> torch.linalg.matrix_rank(mode3_lowrank(torch.rand(8, 5, 5), 2).flatten(1))
    tensor(2)
    """
    batched, call = arguments.mode3(x, rank)
    return unbatch(_lowrank(*call)[0], batched)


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


def _decompose(x: Tensor, factors: tuple[Any, ...], state: Tensor) -> None:
    native, (samples, bands) = extension.native, x.shape[:2]
    source, exported, given = capsule(x), output(state), None
    size = native.svd_scratch_size(source, exported, False, factors[3] is not None)
    if samples and x.dtype == torch.float64:
        given = _from_qr(x)
    elif samples and bands > native.svd_most_bands:
        gram_size = native.svd_scratch_size(source, exported, False, False)
        native.svd_gram(source, exported, output(state.new_empty(gram_size)), context(x))
        given = _from_gram(state[:, :bands, :bands])
    adopted = given and tuple(capsule(part.contiguous()) for part in given)
    scratch = output(state.new_empty(size))
    native.svd_forward(source, adopted, factors, exported, scratch, context(x))


class _Mode3(Stateful):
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

    def launch(self, outputs: tuple[Tensor, ...], x: Tensor, rank: int) -> None:
        _decompose(x, (*map(output, outputs[:3]), None), outputs[3])

    def fused_backward(
        self, grads: Gradients, needs: Needs, x: Tensor, state: Tensor, rank: int
    ) -> Gradients:
        return (_backward(x, state, *grads, None),)


class Mode3Lowrank(_Mode3):
    schema = "mode3_lowrank(Tensor x, SymInt rank) -> (Tensor, Tensor)"
    reference = staticmethod(reference.lowrank)

    def allocate(self, x: Tensor, rank: int) -> tuple[Tensor, Tensor]:
        return empty_cube_like(x, x.shape), self.allocate_state(x, rank)

    def launch(self, outputs: tuple[Tensor, Tensor], x: Tensor, rank: int) -> None:
        _decompose(x, (None, None, None, output(outputs[0])), outputs[1])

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
        native, source, exported = extension.native, capsule(x), capsule(state.contiguous())
        size = native.svd_scratch_size(source, exported, True, grads[3] is not None)
        scratch = output(state.new_empty(size))
        native.svd_backward(
            source, exported, tuple(map(capsule, grads)), output(out), scratch, context(x)
        )


_svd = Mode3Svd()
_lowrank = Mode3Lowrank()
_backward = Mode3Backward()
