"""Makes a native kernel an operator that autograd, torch.func, compile and export all understand.

An operator states its rules once, as a subclass of one of the classes here. Making its
one instance registers it, and calling that runs it.
`torch.library.register_autograd` is not used: under it, forward mode silently gives zeros.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from hsifast.ops import extension, torch_private

Needs = Sequence[bool]
Gradients = Sequence[Tensor | None]
Arguments = tuple[Any, ...]

_library = torch.library.Library("hsifast", "DEF")


def as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def is_direct(operands: Arguments) -> bool:
    """Whether a call may skip the dispatcher, which takes longer than a small kernel."""
    return (
        not torch.compiler.is_compiling()
        and torch_private.in_plain_mode(operands)
        and torch_private.are_plain([operand for operand in operands if operand is not None])
    )


def records(operands: Sequence[Tensor | None]) -> bool:
    if torch.is_grad_enabled():
        for operand in operands:
            if operand is not None and operand.requires_grad:
                return True
    return False


class Kernel:
    """An operator with no derivative. Rules take the schema's arguments, tensors first."""

    schema: ClassVar[str]
    allocate: ClassVar[Callable[..., Any]]  # the outputs, unfilled; also the fake kernel
    reference: ClassVar[Callable[..., Any]]  # for devices without a kernel

    def __init__(self) -> None:
        self.name = self.schema.partition("(")[0]
        self.tensor_count = self.schema.partition("->")[0].count("Tensor")
        _library.define(
            self.schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order)
        )
        _library.impl(self.name, self._run, "CompositeExplicitAutograd")
        torch.library.register_fake(f"hsifast::{self.name}", self.allocate, lib=_library)
        self.op: Callable[..., Any] = getattr(torch.ops.hsifast, self.name).default

    def __call__(self, *args: Any) -> Any:
        return self._run(*args) if is_direct(args[: self.tensor_count]) else self.op(*args)

    def scratch(self, outputs: Arguments, *args: Any) -> tuple[Tensor, ...]:
        return ()

    def call(self, capsules: Sequence[Any], options: Arguments, context: Any) -> None:
        """Calls the extension on the tensor arguments, the outputs and the scratch."""
        raise NotImplementedError

    def is_one_call(self, *args: Any) -> bool:
        """Whether `launch` does nothing else for these arguments, even if it is overridden."""
        return True

    def launch(self, out: Any, *args: Any) -> None:
        count, outputs = self.tensor_count, as_tuple(out)
        fresh = (*outputs, *self.scratch(outputs, *args))
        capsules = [*map(extension.capsule, args[:count]), *map(extension.output, fresh)]
        self.call(capsules, args[count:], extension.context(args[0]))

    def _run(self, *args: Any) -> Any:
        out = self.allocate(*args)
        if extension.has_kernels(args[0]):
            self.launch(out, *args)
        else:  # in the layout that the fake kernel promised
            for target, result in zip(as_tuple(out), as_tuple(self.reference(*args)), strict=False):
                target.copy_(result)
        return out


class Differentiable(Kernel):
    """An operator with all derivatives."""

    results: ClassVar[int] = 1  # with several, a result and its gradient are tuples
    # The rank of each tensor argument with its batch axis, up to which it may broadcast. The
    # first has all its axes.
    ranks: ClassVar[tuple[int, ...]]
    broadcasting: ClassVar[tuple[int, ...]] = ()  # the arguments that may lack the batch
    # (grad, needs, *saved) gives the gradient of each tensor argument.
    backward: ClassVar[Callable[..., Gradients]]

    def save(self, needs: Needs, *args: Any) -> Arguments:
        """What `backward` is given: a tensor or None for each tensor argument, then anything."""
        return args

    def jvp(self, tangents: Gradients, *args: Any) -> Tensor:
        raise NotImplementedError

    def transformed(self, *args: Any) -> Tensor:
        """Runs under torch.func's grad and jvp."""
        with torch_private.allow_single_level_function():
            return self.record(self._below_autograd, *args)

    def vmap(self, size: int, in_dims: Sequence[int | None], *args: Any) -> Any:
        """Folds the mapped axis into the batch. The result has it first."""
        samples = args[0].shape[1 if in_dims[0] == 0 else 0]
        folded = [
            _fold(args[i], in_dims[i], rank, size, samples, may_broadcast=i in self.broadcasting)
            for i, rank in enumerate(self.ranks)
        ]
        return self.op(*folded, *args[self.tensor_count :]).unflatten(0, (size, samples))

    def __init__(self) -> None:
        super().__init__()
        self.record = _autograd_function(self).apply  # (what runs it, *arguments)
        _library.impl(self.name, self._at_autograd, "Autograd")
        _library.impl(
            self.name, partial(torch_private.batched, self.op, self.vmap), "FuncTorchBatched"
        )

    def __call__(self, *args: Any) -> Any:
        operands = args[: self.tensor_count]
        if not is_direct(operands):
            return self.op(*args)
        if not records(operands):
            return self._run(*args)
        if extension.has_kernels(args[0]):
            return self.record(self._run, *args)
        return self._at_autograd(*args)

    def _at_autograd(self, *args: Any) -> Any:
        if not extension.has_kernels(args[0]):
            return self.as_outputs(self.reference(*args), args)
        if torch_private.under_torch_func():
            return self.as_outputs(self.transformed(*args), args)
        return self.record(self._below_autograd, *args)

    def _below_autograd(self, *args: Any) -> Any:
        if is_direct(args[: self.tensor_count]):
            return self._run(*args)
        with torch_private.below_autograd():
            if not torch_private.under_torch_func():
                return self.op(*args)
            # apply() turns both modes off, but the outer transforms still have to record.
            with torch.enable_grad(), torch_private.forward_mode_enabled(True):
                return self.op(*args)

    def as_outputs(self, result: Tensor, args: Arguments) -> Any:
        return result


class Multilinear(Differentiable):
    """Linear in each tensor argument. Its `backward` calls only differentiable operators."""

    def jvp(self, tangents: Gradients, *args: Any) -> Tensor:
        primals = [
            forward_ad.unpack_dual(a, level=0).primal if isinstance(a, Tensor) else a for a in args
        ]
        first, *others = (
            self.op(*primals[:i], tangent, *primals[i + 1 :])
            for i, tangent in enumerate(tangents)
            if tangent is not None
        )
        return sum(others, first)


class Fused(Differentiable):
    """Has a fused first derivative. All others are those of an equal composition of operators."""

    composed: ClassVar[Callable[..., Tensor]]
    fused_backward: ClassVar[Callable[..., Gradients]]

    def restore(self, grad: Tensor, *saved: Any) -> Arguments:
        """Arguments with the same gradients as those that `save` was given."""
        return saved

    def transformed(self, *args: Any) -> Tensor:
        return self.composed(*args)

    def jvp(self, tangents: Gradients, *args: Any) -> Any:
        # The arguments still carry their tangents.
        results = as_tuple(self.composed(*args))
        found = tuple(forward_ad.unpack_dual(result, level=0).tangent for result in results)
        return found if self.results > 1 else found[0]

    def backward(self, grad: Tensor, needs: Needs, *saved: Any) -> Gradients:
        create_graph = torch.is_grad_enabled()
        if not (create_graph or torch_private.in_dual_level() or torch_private.under_torch_func()):
            return self.fused_backward(grad, needs, *saved)
        with torch.enable_grad():
            args = list(self.restore(grad, *saved))
            wanted = [i for i, need in enumerate(needs) if need]
            for i in wanted:  # aliases keep apart arguments that are one tensor, or derive from one
                args[i] = args[i].view_as(args[i])
            pairs = zip(as_tuple(self.composed(*args)), as_tuple(grad), strict=True)
            results, grads = zip(*(pair for pair in pairs if pair[1] is not None), strict=True)
            found = torch.autograd.grad(
                results, [args[i] for i in wanted], grads, create_graph=create_graph
            )
        by_index = dict(zip(wanted, found, strict=True))
        return [by_index.get(i) for i in range(len(needs))]


class Stateful(Fused):
    """Takes a batch and weights, and returns its results and a state (N, ...) for its backward.

    `fused_backward` gets the state after the tensor arguments. Callers drop it.
    """

    allocate_state: ClassVar[Callable[..., Tensor]]

    def composed(self, *args: Any) -> Tensor:
        return self.reference(*args)

    def restore(self, grad: Tensor, *saved: Any) -> Arguments:
        return saved[: self.tensor_count] + saved[self.tensor_count + 1 :]

    def as_outputs(self, result: Tensor, args: Arguments) -> Any:
        return *as_tuple(result), self.allocate_state(*args)  # only a fused backward would read it

    def vmap(self, size: int, in_dims: Sequence[int | None], *args: Any) -> Any:
        if all(dim is None for dim in in_dims[1:]):
            batch = args[0].movedim(in_dims[0], 0)
            outputs = self.op(batch.flatten(0, 1), *args[1:])
            return tuple(output.unflatten(0, batch.shape[:2]) for output in outputs)
        # The kernels share one set of weights among all samples.
        entries = [
            self.op(
                *(
                    a if dim is None else a.select(dim, i)
                    for a, dim in zip(args, in_dims, strict=True)
                )
            )
            for i in range(size)
        ]
        return tuple(map(torch.stack, zip(*entries, strict=True)))


def _autograd_function(rules: Differentiable) -> Any:
    count, results, stateful = rules.tensor_count, rules.results, isinstance(rules, Stateful)

    def forward(ctx: Any, run: Callable[..., Any], *args: Any) -> Any:
        outputs = run(*args)
        state = outputs[-1:] if stateful else ()
        if stateful:
            ctx.mark_non_differentiable(*state)
        ctx.set_materialize_grads(False)
        ctx.save_for_forward(*args[:count])
        ctx.options = args[count:]
        needs = ctx.needs_input_grad[1 : 1 + count]
        if True in needs:
            saved = rules.save(needs, *args)
            ctx.save_for_backward(*saved[:count], *state)
            ctx.saved_options = saved[count:]
        return outputs

    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        grad = grads[0] if results == 1 else grads[:results]
        if grad is None or (results > 1 and all(part is None for part in grads)):
            return (None,) * len(ctx.needs_input_grad)
        needs = ctx.needs_input_grad[1 : 1 + count]
        gradients = rules.backward(grad, needs, *ctx.saved_tensors, *ctx.saved_options)
        return (None, *gradients, *[None] * len(ctx.options))

    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> Any:
        # Left off, as apply() has it, forward mode over forward mode would give zeros.
        with torch_private.forward_mode_enabled(True):
            tangent = rules.jvp(tangents[:count], *ctx.saved_tensors, *ctx.options)
        return (*as_tuple(tangent), None) if stateful else tangent

    methods = {
        "forward": staticmethod(forward),
        "backward": staticmethod(backward),
        "jvp": staticmethod(jvp),
    }
    return type(type(rules).__name__, (torch_private.SingleLevelFunction,), methods)


def _fold(
    tensor: Tensor | None,
    mapped_dim: int | None,
    rank: int,
    size: int,
    samples: int,
    *,
    may_broadcast: bool,
) -> Tensor | None:
    if tensor is None:
        return None
    if mapped_dim is None and may_broadcast and (tensor.ndim < rank or tensor.shape[0] == 1):
        return tensor
    tensor = tensor.unsqueeze(0) if mapped_dim is None else tensor.movedim(mapped_dim, 0)
    tensor = tensor[(slice(None), *[None] * (rank + 1 - tensor.ndim))]
    return tensor.expand(size, samples, *tensor.shape[2:]).flatten(0, 1)
