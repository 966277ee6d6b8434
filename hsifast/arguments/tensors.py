"""Checks that any operator's tensors need. Each error names the argument and both shapes."""

import operator
from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor

Scalar = float | Tensor
Call = tuple[bool, tuple[Any, ...]]  # whether it had a batch axis, and its canonical arguments

ACCUMULATORS = {
    torch.float16: torch.float32,
    torch.bfloat16: torch.float32,
    torch.float32: torch.float32,
    torch.float64: torch.float64,
}


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which sums of `dtype` are taken."""
    return ACCUMULATORS[dtype]


def describe(name: str, tensor: Tensor) -> str:
    return f"{name} of shape {tuple(tensor.shape)}"


def check_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")


def check_real(name: str, tensor: Tensor) -> None:
    check_tensor(name, tensor)
    if tensor.is_complex():
        raise TypeError(f"{describe(name, tensor)} is {tensor.dtype}, but must be real")


def check_leading(name: str, tensor: Tensor, axes: str) -> bool:
    """Checks the tensor that the others must match, and says whether it has a batch axis."""
    check_tensor(name, tensor)
    shape, rank = tensor.shape, len(axes)
    if not rank <= len(shape) <= rank + 1:
        names = ", ".join(axes)
        raise ValueError(f"{describe(name, tensor)} must be (N, {names}) or ({names})")
    if tensor.dtype not in ACCUMULATORS:
        raise TypeError(
            f"{describe(name, tensor)} is {tensor.dtype}, "
            "but must be float16, bfloat16, float32 or float64"
        )
    for size in shape[-rank:]:
        if size == 0:
            raise ValueError(f"{describe(name, tensor)} may be empty only along N")
    return len(shape) > rank


def whole_number(name: str, value: int) -> int:
    if isinstance(value, int):
        return value
    if not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    return operator.index(value)


def positive_count(name: str, value: int) -> int:
    count = whole_number(name, value)
    if count < 1:
        raise ValueError(f"{name} must be at least 1, not {count}")
    return count


def batch(tensor: Tensor, batched: bool) -> Tensor:
    return tensor if batched else tensor.unsqueeze(0)


def unbatch(result: Tensor, batched: bool) -> Tensor:
    return result if batched else result.squeeze(0)


def check_device(name: str, tensor: Tensor, lead_name: str, lead: Tensor) -> None:
    check_tensor(name, tensor)
    if tensor.device != lead.device:
        raise ValueError(
            f"{describe(name, tensor)} is on {tensor.device}, "
            f"but {describe(lead_name, lead)} is on {lead.device}"
        )


def check_shape(
    name: str, tensor: Tensor, shape: Sequence[int], lead_name: str, lead: Tensor
) -> None:
    check_device(name, tensor, lead_name, lead)
    if tensor.shape != shape:
        raise ValueError(
            f"{describe(name, tensor)} must have shape {tuple(shape)} "
            f"to go with {describe(lead_name, lead)}"
        )


def check_broadcast(
    name: str, tensor: Tensor, shape: Sequence[int], lead_name: str, lead: Tensor
) -> None:
    check_device(name, tensor, lead_name, lead)
    missing = len(shape) - tensor.ndim
    fits = missing >= 0
    for axis, size in enumerate(tensor.shape):
        fits = fits and (size == shape[missing + axis] or size == 1)
    if not fits:
        raise ValueError(
            f"{describe(name, tensor)} must broadcast to {tuple(shape)} "
            f"to go with {describe(lead_name, lead)}"
        )


def common_dtype(lead_name: str, lead: Tensor, **others: Tensor | None) -> torch.dtype:
    """The one dtype of a call. Under autocast, where dtypes mix unasked, it is the widest."""
    dtype = lead.dtype
    for name, tensor in others.items():
        if tensor is None or tensor.dtype == dtype:
            continue
        if name == "mask" and tensor.dtype == torch.bool:
            continue
        if tensor.dtype not in ACCUMULATORS or not autocasting(lead.device.type):
            raise TypeError(
                f"{describe(name, tensor)} is {tensor.dtype}, "
                f"but {describe(lead_name, lead)} is {lead.dtype}"
            )
        dtype = torch.promote_types(dtype, tensor.dtype)
    return dtype


def autocasting(device_type: str) -> bool:
    return device_type != "meta" and torch.is_autocast_enabled(device_type)


def cast(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    # Tensor.to takes a microsecond to do nothing.
    return tensor if tensor.dtype == dtype else tensor.to(dtype)


def cast_optional(tensor: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    return None if tensor is None else cast(tensor, dtype)


def host_number(value: float, dtype: torch.dtype) -> Tensor:
    """Kernels take this by value, so it costs a GPU no launch and no copy."""
    return torch.scalar_tensor(float(value), dtype=dtype, device="cpu")


def coefficient(name: str, value: Scalar, x: Tensor, dtype: torch.dtype) -> Tensor:
    """A number, or one for each sample of `x`, as a tensor of shape (), (1,) or (N,)."""
    if not isinstance(value, Tensor):
        if not isinstance(value, (float, int, torch.SymFloat, torch.SymInt, Real)):
            raise TypeError(f"{name} must be a number or a tensor, not {type(value).__name__}")
        if torch.compiler.is_compiling():  # a CPU tensor would rule out CUDA graphs
            return x.new_ones((), dtype=dtype) * value
        return host_number(value, dtype)

    if value.ndim > 0 or not value.is_cpu:
        check_device(name, value, "x", x)
    check_real(name, value)
    samples = x.shape[0] if x.ndim == 4 else 1
    if value.numel() != 1 and not (value.shape[0] == samples == value.numel() and value.ndim <= 4):
        raise ValueError(
            f"{describe(name, value)} must hold one value, or one for each sample of "
            f"{describe('x', x)} in shape ({samples},), ({samples}, 1, 1) or ({samples}, 1, 1, 1)"
        )
    return cast(value.flatten() if value.ndim > 1 else value, dtype)
