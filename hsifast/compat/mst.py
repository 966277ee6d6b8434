"""The CASSI helpers of caiyuanhao1998/MST, under their own names and signatures.

They work for any band count, size and device. Results keep their input's dtype, where MST's `shift`
and `shift_back` always give float32.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from hsifast import ops
from hsifast.arguments.tensors import cast, check_tensor

__all__ = ["A", "At", "gen_meas_torch", "shift", "shift_3d", "shift_back", "shift_back_3d"]

_BYTES_IN_CACHE = 4 << 20


def _promoted(first: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """As `first * mask` would: one dtype, and a batch of one stretched to the mask's."""
    dtype = torch.promote_types(first.dtype, mask.dtype)
    if mask.ndim == 4 and len(first) == 1:
        first = first.expand(len(mask), *first.shape[1:])
    return cast(first, dtype), cast(mask, dtype)


def shift(inputs: Tensor, step: int = 2) -> Tensor:
    """(N, C, H, W) to (N, C, H, W + (C - 1) step)."""
    return ops.shear(inputs, step=step)


def shift_back(inputs: Tensor, step: int = 2, bands: int = 28) -> Tensor:
    """A snapshot (N, H, W') to each band's window of it. MST's always has 28 bands."""
    if inputs.ndim != 3:
        raise ValueError(
            f"inputs of shape {tuple(inputs.shape)} must be a snapshot, (N, H, W). For the "
            "shift_back that MST's networks apply to a cube, see hsifast.unshear"
        )
    return ops.cassi_adjoint(inputs, bands=bands, step=step)


def gen_meas_torch(
    data_batch: Tensor, mask3d_batch: Tensor, Y2H: bool = True, mul_mask: bool = False
) -> Tensor:
    """The snapshot. With `Y2H`, it is scaled by 2 / C and shifted back, and may be masked again."""
    cube, mask = _promoted(data_batch, mask3d_batch)
    snapshot, bands = ops.cassi_forward(cube, mask), cube.shape[1]
    if not Y2H:
        return snapshot
    return ops.cassi_adjoint(snapshot / bands * 2, mask if mul_mask else None, bands=bands)


def A(x: Tensor, Phi: Tensor) -> Tensor:
    """The sum over the bands of `x * Phi`, both already shifted."""
    return ops.cassi_forward(*_promoted(x, Phi), step=0)


def At(y: Tensor, Phi: Tensor) -> Tensor:
    """The adjoint of `A`."""
    return ops.cassi_adjoint(*_promoted(y, Phi), bands=Phi.shape[-3], step=0)


def _in_place(move: Callable[..., Tensor], cube: Tensor, step: int) -> Tensor:
    check_tensor("x", cube)
    # Autograd would copy the whole gradient for each part, and a GPU prefers one launch.
    whole = cube.requires_grad or not cube.is_cpu or cube.ndim < 3
    count = 1 if whole or torch.compiler.is_compiling() else 1 + cube.nbytes // _BYTES_IN_CACHE
    for rows in cube.chunk(count, -2) if count > 1 else [cube]:
        rows.copy_(move(rows, step=step, wrap=True))
    return cube


def shift_3d(inputs: Tensor, step: int = 2) -> Tensor:
    """Rolls band c by `c * step` columns, in place, and returns its argument."""
    return _in_place(ops.shear, inputs, step)


def shift_back_3d(inputs: Tensor, step: int = 2) -> Tensor:
    """Undoes `shift_3d`, in place."""
    return _in_place(ops.unshear, inputs, step)
