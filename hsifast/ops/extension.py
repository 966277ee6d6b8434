"""Calls into the compiled extension, which knows DLPack and nothing of PyTorch."""

import warnings
from functools import cache
from importlib import import_module
from typing import Any

import torch  # before the extension, so that both use one OpenMP runtime
from torch import Tensor

from hsifast.ops import torch_private

native: Any = import_module("hsifast._native")

# Smaller outputs mostly come from memory that the allocator has mapped already.
_HUGE_PAGE_BYTES = 4 << 20


def capsule(tensor: Tensor | None) -> Any:
    return None if tensor is None else torch_private.to_dlpack(tensor)


def is_huge(fresh: Tensor) -> bool:
    return fresh.nbytes >= _HUGE_PAGE_BYTES and fresh.is_cpu


def output(fresh: Tensor | None) -> Any:
    """The capsule of a newly allocated tensor that a kernel will fill."""
    exported = capsule(fresh)
    if fresh is not None and is_huge(fresh):
        native.map_huge_pages(exported, torch.get_num_threads())
    return exported


def context(tensor: Tensor) -> tuple[int, int]:
    """The thread count and the stream for work on this tensor."""
    if tensor.is_cpu:
        return torch.get_num_threads(), 0
    return 1, torch_private.current_stream(tensor.get_device())


def obstacle(device: torch.device) -> str:
    """Why no kernel runs on this device, or "" if they do."""
    if device.type in ("cpu", "meta"):
        return ""
    if device.type != "cuda" or torch.version.hip:
        return "it has kernels only for the CPU and NVIDIA GPUs"
    if not native.has_cuda:
        return "it was built without nvcc"
    return str(native.cuda_obstacle(device.index))


@cache
def _serves(device: torch.device) -> bool:
    reason = obstacle(device)
    if reason:
        message = f"hsifast runs its slower plain PyTorch reference on {device}: {reason}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return not reason


def has_kernels(tensor: Tensor) -> bool:
    """Whether the kernels run on this tensor's device. Warns once for each device without them."""
    return tensor.is_cpu or _serves(tensor.device)
