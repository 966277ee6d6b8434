"""The way from a public function into its operator.

Checking a call and working out its outputs takes longer than a small kernel runs. Both follow from
the call's shapes and options, so the first call leaves a plan, and later ones go by it.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import repeat
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from hsifast.arguments.tensors import Call, accumulator, host_number, unbatch
from hsifast.ops import extension
from hsifast.ops.registration import Arguments, Differentiable, as_tuple, is_direct, records
from hsifast.ops.torch_private import are_plain, in_plain_mode, to_dlpack

_MOST_PLANS, _MOST_KEPT_BYTES = 1024, 32 << 10
_plans: dict[Arguments, "_Plan"] = {}
forget = _plans.clear

_SHAPE, _NONE = repeat("shape"), repeat(None)


def entry(check: Callable[..., Call], operator: Differentiable) -> Callable[..., Any]:
    """Calls `operator` with what `check` makes of the arguments, and gives its public results."""
    count, public = operator.tensor_count, operator.results

    def enter(*given: Any) -> Any:
        lead, operands = given[0], given[:count]
        key: Arguments = ()
        if isinstance(lead, Tensor) and not is_compiling() and in_plain_mode(operands):
            # The other tensors' dtypes, devices and strides are left for the extension to check.
            kinds, shapes = map(type, given), map(getattr, operands, _SHAPE, _NONE)
            key = (enter, lead.stride(), lead.dtype, lead.device, given[count:], *kinds, *shapes)
            try:
                plan = _plans.get(key)
                if plan and (results := plan.follow(operands)) is not None:
                    return results
                key = () if plan else key
            except TypeError:  # unhashable, and so no call to make a plan of
                key = ()
            except (ValueError, BufferError):  # the checks convert that tensor, or name its fault
                _plans.pop(key, None)

        batched, call = check(*given)
        outputs = as_tuple(operator(*call))
        if key and _goes_as_given(operator, given, call):
            if len(_plans) >= _MOST_PLANS:
                forget()
            _plans[key] = _Plan(operator, operands, call, outputs)
        results = [unbatch(result, batched) for result in outputs[:public]]
        return results if public > 1 else results[0]

    return enter


def _goes_as_given(operator: Differentiable, given: Arguments, call: Arguments) -> bool:
    count = operator.tensor_count
    return (
        all(option is None or type(option) in (int, bool) for option in given[count:])
        and all(map(_is_unconverted, given[:count], call))
        and is_direct(call[:count])
        and extension.has_kernels(call[0])
        and operator.is_one_call(*call)
    )


def _is_unconverted(given: Any, checked: Tensor) -> bool:
    if given is checked or type(given) in (float, int):
        return True
    same_dtype = isinstance(given, Tensor) and given.dtype == checked.dtype
    return same_dtype and (1, *given.shape) == checked.shape


@lru_cache(256)
def _shared_number(value: float, dtype: torch.dtype, in_inference_mode: bool) -> Tensor:
    return host_number(value, dtype)


def _maker(like: Tensor, first_axis: int) -> Callable[[], Tensor]:
    shape, strides = tuple(like.shape[first_axis:]), like.stride()[first_axis:]
    return partial(like.detach().new_empty(0).new_empty_strided, shape, strides)


class _Plan:
    def __init__(
        self, operator: Differentiable, operands: Arguments, call: Arguments, outputs: Arguments
    ) -> None:
        self._operator, self._options = operator, call[len(operands) :]
        self._number_dtype = accumulator(call[0].dtype)
        self._numbers = [i for i, given in enumerate(operands) if type(given) in (float, int)]
        tensors = [i for i, given in enumerate(operands) if isinstance(given, Tensor)]
        self._tensors = tensors if len(tensors) < len(operands) else None

        fresh = [*outputs, *operator.scratch(outputs, *call)]
        unbatched = 0 if operands[0] is call[0] else operator.results
        self._outputs = len(outputs)
        self._makers = [_maker(like, i < unbatched) for i, like in enumerate(fresh)]
        self._samples = [i for i in tensors if operands[i] is not call[i]]
        self._samples += range(len(operands), len(operands) + unbatched)
        self._huge = [i for i, like in enumerate(fresh) if extension.is_huge(like)]
        # Unless autograd records, the state is scratch too. On a GPU, two streams could share it.
        scratch = fresh[operator.results :]
        small = call[0].is_cpu and 0 < sum(part.nbytes for part in scratch) <= _MOST_KEPT_BYTES
        self._kept = [[to_dlpack(torch.empty_like(part)) for part in scratch]] if small else []
        self._result_makers = self._makers[: operator.results]
        self._export = extension.capsule if type(None) in map(type, operands) else to_dlpack

    def follow(self, operands: Any) -> Any:
        """The public results, or None for a call that needs more than the plan."""
        tensors = operands if self._tensors is None else [*map(operands.__getitem__, self._tensors)]
        if not are_plain(tensors):
            return None
        if self._numbers:
            operands, mode = [*operands], torch.is_inference_mode_enabled()
            for i in self._numbers:
                operands[i] = _shared_number(operands[i], self._number_dtype, mode)
        if not records(tensors):
            reuses = bool(self._kept)
            outputs = self._reusing(operands) if reuses else self._run(operands, self._makers, ())
        elif self._samples:  # the rules for the gradients expect a batch
            return None
        else:
            outputs = as_tuple(self._operator.record(self._recorded, *operands, *self._options))
        return outputs[0] if self._outputs <= 2 else outputs[: self._outputs - 1]

    def _reusing(self, operands: Any) -> Sequence[Tensor]:
        try:
            kept = self._kept.pop()  # so that no other thread has it meanwhile
        except IndexError:
            return self._run(operands, self._makers, ())
        results = self._run(operands, self._result_makers, kept)
        self._kept.append(kept)
        return results

    def _recorded(self, *args: Any) -> Any:
        fresh = self._run(args[: self._operator.tensor_count], self._makers, ())
        return fresh[0] if self._outputs == 1 else tuple(fresh[: self._outputs])

    def _run(
        self, operands: Any, makers: Sequence[Callable[[], Tensor]], kept: Sequence[Any]
    ) -> Sequence[Tensor]:
        fresh = []
        for make in makers:
            fresh.append(make())
        for i in self._huge:
            extension.output(fresh[i])
        capsules = [*map(self._export, operands), *map(to_dlpack, fresh), *kept]
        for i in self._samples:  # the extension reads this as a batch of one, which saves a view
            capsules[i] = (capsules[i],)
        self._operator.call(capsules, self._options, extension.context(operands[0]))
        return fresh
