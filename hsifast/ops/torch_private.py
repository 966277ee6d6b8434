"""Every private PyTorch name that the package uses, so that an upgrade has one file to check."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.overrides import has_torch_function

# The base of torch.autograd.Function. Its apply() goes straight to C++, and under torch.func it
# acts on the current transform alone, as a built-in operator's autograd kernel does.
SingleLevelFunction: Any = torch.autograd.function._SingleLevelFunction
allow_single_level_function = enable_single_level_autograd_function

to_dlpack = torch._C._to_dlpack  # torch.utils.dlpack.to_dlpack, without a type stub that hides it
under_torch_func = torch._C._are_functorch_transforms_active
below_autograd = torch._C._AutoDispatchBelowAutograd
forward_mode_enabled = forward_ad._set_fwd_grad_enabled


def in_dual_level() -> bool:
    return forward_ad._current_level >= 0


_is_wrapped_or_in_mode = torch._C._dispatch_isTensorSubclassLike
_is_jit_tracing = torch._C._is_tracing
_is_profiling = torch._C._autograd._profiler_enabled


_BATCHING = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)
_is_negated, _is_lazy_zero = Tensor.is_neg, Tensor._is_zerotensor


# Where both of these hold, a call would meet nothing in the dispatcher except autograd.


def in_plain_mode(arguments: Sequence[Any]) -> bool:
    return not (
        has_torch_function(arguments)
        or under_torch_func()
        or in_dual_level()
        or _is_jit_tracing()
        or _is_profiling()
    )


def are_plain(tensors: Sequence[Tensor]) -> bool:
    for tensor in tensors:
        # DLPack cannot express a lazy negation or a lazy zero.
        if _is_wrapped_or_in_mode(tensor) or _is_negated(tensor) or _is_lazy_zero(tensor):
            return False
    return True


def batched(op: Callable[..., Any], rule: Callable[..., Any], *args: Any) -> Any:
    """One level of vmap, by rule(size, in_dims, *args), whose results have the mapped axis first.

    torch.library.register_vmap does this too, but in torch 2.5 fails inside other transforms.
    """
    functorch = torch._C._functorch
    interpreter: Any = retrieve_current_functorch_interpreter()
    level = interpreter.level()
    pairs = [
        functorch._unwrap_batched(arg, level) if isinstance(arg, Tensor) else (arg, None)
        for arg in args
    ]
    unwrapped, in_dims = zip(*pairs, strict=True)
    with torch._C._ExcludeDispatchKeyGuard(_BATCHING):
        if all(dim is None for dim in in_dims):
            return op(*args)
        results = rule(interpreter.batch_size(), in_dims, *unwrapped)
    if isinstance(results, tuple):
        return tuple(functorch._add_batch_dim(result, 0, level) for result in results)
    return functorch._add_batch_dim(results, 0, level)


def current_stream(device: int) -> int:
    """The cudaStream_t, without the microseconds that a torch.cuda.Stream takes to build."""
    return torch._C._cuda_getCurrentRawStream(device)
