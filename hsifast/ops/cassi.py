"""The CASSI camera `A`, its adjoint and its mask's gradient.

They are the three partial derivatives of <y, A x>, so each one's gradients are the other two.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from hsifast.arguments import cassi as arguments
from hsifast.arguments.tensors import accumulator, cast
from hsifast.arrays import takes_arrays
from hsifast.ops import extension
from hsifast.ops.plans import entry
from hsifast.ops.registration import Arguments, Gradients, Multilinear, Needs
from hsifast.reference import cassi as reference


@takes_arrays
def cassi_forward(x: Tensor, mask: Tensor | None = None, *, step: int = 2, dim: int = -1) -> Tensor:
    """The snapshot `A x`: masks the cube, shifts band `c` by `c * step` and sums the bands.

    Args:
        x: A cube, (N, C, H, W) or (C, H, W).
        mask: Broadcasts to `x`: (H, W), one a band, one a sample, or both. None is all ones.
        step: Pixels a band. If it is negative, the last band is the one that stays in place.
        dim: -1 shifts along the width, and -2 along the height.

    Returns:
        `x` without its band axis, and longer by `(C - 1) * |step|` along `dim`.

    >>> cassi_forward(torch.rand(5, 28, 256, 256), torch.rand(256, 256)).shape
    torch.Size([5, 256, 310])
    """
    return _forward(x, mask, step, dim)


@takes_arrays
def cassi_adjoint(
    y: Tensor, mask: Tensor | None = None, *, bands: int | None = None, step: int = 2, dim: int = -1
) -> Tensor:
    """The cube `At y`: each band is its window of the snapshot, times the mask.

    `bands` is needed only where the shapes of `y` and `mask` leave it open. The other arguments
    are those of `cassi_forward`.

    >>> cassi_adjoint(torch.rand(5, 256, 310), torch.rand(256, 256)).shape
    torch.Size([5, 28, 256, 256])
    """
    return _adjoint(y, mask, bands, step, dim)


def summed_axes(mask: Sequence[int]) -> tuple[bool, bool]:
    """Whether the kernel for the gradient of a mask of this shape sums the samples, and the bands.

    It sums only one of them, which leaves a GPU enough independent work.
    """
    samples, bands = (*[1] * (4 - len(mask)), *mask)[:2]
    return (False, True) if bands == 1 else (bool(samples == 1), False)


def empty_mask_gradient(x: Tensor, sum_samples: bool, sum_bands: bool) -> Tensor:
    samples, bands, height, width = x.shape
    shape = (1 if sum_samples else samples, 1 if sum_bands else bands, height, width)
    return x.new_empty(shape, dtype=accumulator(x.dtype))


def _gradient_of_mask(x: Tensor, y: Tensor, mask: Tensor, step: int, dim: int) -> Tensor:
    partial = mask_gradient(x, cast(y, accumulator(y.dtype)), *summed_axes(mask.shape), step, dim)
    return cast(partial.sum_to_size(mask.shape), mask.dtype)


class CassiForward(Multilinear):
    schema = "cassi_forward(Tensor x, Tensor? mask, int step, int dim) -> Tensor"
    ranks = (4, 4)
    broadcasting = (1,)
    reference = staticmethod(reference.forward)

    def allocate(self, x: Tensor, mask: Tensor | None, step: int, dim: int) -> Tensor:
        return x.new_empty(*arguments.snapshot_shape(x.shape, step, dim))

    def call(self, capsules: Sequence[Any], options: Arguments, context: Any) -> None:
        extension.native.cassi_forward(*capsules, options, context)

    def save(self, needs: Needs, *args: Any) -> Arguments:
        x, mask, step, dim = args
        return x if needs[1] else None, mask, x.shape[1], step, dim

    def backward(
        self, grad: Tensor, needs: Needs, x: Tensor, mask: Tensor, bands: int, step: int, dim: int
    ) -> Gradients:
        return (
            adjoint(grad, mask, bands, step, dim) if needs[0] else None,
            _gradient_of_mask(x, grad, mask, step, dim) if needs[1] else None,
        )


class CassiAdjoint(Multilinear):
    schema = "cassi_adjoint(Tensor y, Tensor? mask, SymInt bands, int step, int dim) -> Tensor"
    ranks = (3, 4)
    broadcasting = (1,)
    reference = staticmethod(reference.adjoint)

    def allocate(self, y: Tensor, mask: Tensor | None, bands: int, step: int, dim: int) -> Tensor:
        return y.new_empty(*arguments.cube_shape(y.shape, bands, step, dim))

    def call(self, capsules: Sequence[Any], options: Arguments, context: Any) -> None:
        extension.native.cassi_adjoint(*capsules, options[1:], context)

    def save(self, needs: Needs, *args: Any) -> Arguments:
        y, mask, _, step, dim = args
        return y if needs[1] else None, mask, step, dim

    def backward(
        self, grad: Tensor, needs: Needs, y: Tensor, mask: Tensor, step: int, dim: int
    ) -> Gradients:
        return (
            forward(grad, mask, step, dim) if needs[0] else None,
            _gradient_of_mask(grad, y, mask, step, dim) if needs[1] else None,
        )


class CassiMaskGradient(Multilinear):
    """`x * At(y)` with no mask, summed as asked. `y` and the result are in the accumulator type."""

    schema = (
        "cassi_mask_gradient(Tensor x, Tensor y, bool sum_samples, bool sum_bands,"
        " int step, int dim) -> Tensor"
    )
    ranks = (4, 3)

    def allocate(
        self, x: Tensor, y: Tensor, sum_samples: bool, sum_bands: bool, step: int, dim: int
    ) -> Tensor:
        return empty_mask_gradient(x, sum_samples, sum_bands)

    def call(self, capsules: Sequence[Any], options: Arguments, context: Any) -> None:
        x, y, out = capsules
        extension.native.cassi_mask_gradient([x], [y], out, options[-2:], context)

    def backward(
        self, grad: Tensor, needs: Needs, x: Tensor, y: Tensor, *options: Any
    ) -> Gradients:
        step, dim = options[-2:]
        return (
            cast(adjoint(y, grad, x.shape[1], step, dim), x.dtype) if needs[0] else None,
            forward(cast(x, y.dtype), grad, step, dim) if needs[1] else None,
        )

    def vmap(self, size: int, in_dims: Sequence[int | None], *args: Any) -> Tensor:
        x, y, sum_samples, *options = args
        # Summed in the kernel, the samples of different mapped entries would mix.
        result = super().vmap(size, in_dims, x, y, False, *options)
        return result.sum(1, keepdim=True) if sum_samples else result


forward = CassiForward()
adjoint = CassiAdjoint()
mask_gradient = CassiMaskGradient()
_forward = entry(arguments.forward, forward)
_adjoint = entry(arguments.adjoint, adjoint)
