"""The shear and its inverse. Each is the other's gradient."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from hsifast.arguments import cassi as arguments
from hsifast.arrays import takes_arrays
from hsifast.ops import extension
from hsifast.ops.layout import empty_cube_like
from hsifast.ops.plans import entry
from hsifast.ops.registration import Arguments, Gradients, Multilinear, Needs
from hsifast.reference import shearing as reference


@takes_arrays
def shear(x: Tensor, *, step: int = 2, dim: int = -1, wrap: bool = False) -> Tensor:
    """Moves band `c` of a cube by `c * step` pixels along `dim`, as the camera's prism does.

    The result is longer by `(C - 1) * |step|` and padded with zeros. With `wrap` it keeps its size,
    and each band is rolled. For a negative step, band `c` moves by `(C - 1 - c) * |step|`.

    >>> shear(torch.ones(3, 1, 2), step=1)[:, 0]
    tensor([[1., 1., 0., 0.],
            [0., 1., 1., 0.],
            [0., 0., 1., 1.]])
    """
    return _shear_entry(x, step, dim, wrap)


@takes_arrays
def unshear(x: Tensor, *, step: int = 2, dim: int = -1, wrap: bool = False) -> Tensor:
    """Undoes `shear`: moves each band back, and crops it unless `wrap` is set.

    >>> cube = torch.rand(28, 16, 16)
    >>> unshear(shear(cube)).equal(cube)
    True
    """
    return _unshear_entry(x, step, dim, wrap)


class _Move(Multilinear):
    ranks = (4,)
    growth: int  # 1 if the result is longer than the input, -1 if it is shorter

    def allocate(self, x: Tensor, step: int, dim: int, wrap: bool) -> Tensor:
        samples, bands = x.shape[:2]
        by = 0 if wrap else self.growth * arguments.spread(bands, step)
        return empty_cube_like(x, (samples, bands, *arguments.grown(x.shape, by, dim)))

    def call(self, capsules: Sequence[Any], options: Arguments, context: Any) -> None:
        getattr(extension.native, self.name)(*capsules, options[:2], options[2], context)

    def save(self, needs: Needs, *args: Any) -> Arguments:
        return (None, *args[1:])

    def backward(self, grad: Tensor, needs: Needs, x: None, *options: Any) -> Gradients:
        return [(_unshear if self.growth > 0 else _shear)(grad, *options)]


class Shear(_Move):
    schema = "shear(Tensor x, int step, int dim, bool wrap) -> Tensor"
    growth = 1
    reference = staticmethod(reference.shift_bands)


class Unshear(_Move):
    schema = "unshear(Tensor x, int step, int dim, bool wrap) -> Tensor"
    growth = -1
    reference = staticmethod(reference.shift_bands_back)


_shear = Shear()
_unshear = Unshear()
_shear_entry = entry(arguments.shear, _shear)
_unshear_entry = entry(arguments.unshear, _unshear)
