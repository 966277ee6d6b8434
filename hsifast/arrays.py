"""Lets NumPy and CuPy arrays through a function on tensors, without a copy."""

import sys
from collections.abc import Callable
from functools import wraps
from types import SimpleNamespace
from typing import Any, ParamSpec, Protocol, TypeVar, overload

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

P = ParamSpec("P")
Result_co = TypeVar("Result_co", covariant=True)


class ArrayFunction(Protocol[P, Result_co]):
    @overload
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Result_co: ...
    @overload
    def __call__(self, first: "np.ndarray[Any, Any]", /, *args: Any, **kwargs: Any) -> Any: ...


def takes_arrays(function: Callable[P, Result_co]) -> ArrayFunction[P, Result_co]:
    """Results are of the kind of the first argument. Arrays have no gradients."""
    first_name = function.__code__.co_varnames[0]

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else kwargs.get(first_name)
        if isinstance(first, Tensor):
            return function(*args, **kwargs)
        if isinstance(first, np.ndarray):
            back = _to_masked if isinstance(first, np.ma.MaskedArray) else _to_numpy
            return _through(function, args, kwargs, np.ndarray, from_numpy, back)
        cupy = sys.modules.get("cupy")
        if cupy is None or not isinstance(first, cupy.ndarray):
            return function(*args, **kwargs)  # which names the argument in its error
        with first.device, torch.cuda.stream(_torch_stream(cupy, first.device.id)):
            return _through(function, args, kwargs, cupy.ndarray, _from_cupy, cupy.from_dlpack)

    return call


def _through(
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    kind: type,
    there: Callable[[Any], Tensor],
    back: Callable[[Tensor], Any],
) -> Any:
    def tensor(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.detach()
        return there(value) if isinstance(value, kind) else value

    result = function(*map(tensor, args), **{name: tensor(v) for name, v in kwargs.items()})
    return back(result) if isinstance(result, Tensor) else result._make(map(back, result))


def from_numpy(array: "np.ndarray[Any, Any]") -> Tensor:
    """It copies only what torch cannot view: reversed, misaligned, byte-swapped or masked data."""
    if isinstance(array, np.ma.MaskedArray):
        array = np.ma.filled(array.astype(np.result_type(array, np.float32)), np.nan)
    flags = array.flags
    odd_stride = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if odd_stride or not (flags.aligned and array.dtype.isnative):
        return torch.from_numpy(np.array(array, array.dtype.newbyteorder("=")))
    if not flags.writeable:  # torch would warn, and nothing here writes to an input
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
    return torch.from_numpy(array)


def _to_numpy(tensor: Tensor) -> Any:
    return tensor.numpy() if tensor.ndim else tensor.numpy()[()]


def _to_masked(tensor: Tensor) -> Any:
    return np.ma.masked_invalid(tensor.numpy(), copy=False) if tensor.ndim else _to_numpy(tensor)


def _torch_stream(cupy: Any, device: int) -> torch.cuda.Stream:
    pointer = cupy.cuda.get_current_stream().ptr
    return (
        torch.cuda.ExternalStream(pointer, device) if pointer else torch.cuda.default_stream(device)
    )


def _from_cupy(array: Any) -> Tensor:
    return from_dlpack(array.copy() if min(array.strides, default=0) < 0 else array)
