"""The two data steps of CASSI solvers. Each is one pass over the cube, and so is its backward."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from hsifast.arguments import cassi as arguments
from hsifast.arguments.tensors import Scalar, accumulator, cast
from hsifast.arrays import takes_arrays
from hsifast.ops import cassi, extension
from hsifast.ops.extension import capsule, context, output
from hsifast.ops.plans import entry
from hsifast.ops.registration import Arguments, Fused, Gradients, Kernel, Needs
from hsifast.reference import cassi as reference


@takes_arrays
def cassi_project(
    x: Tensor,
    y: Tensor,
    mask: Tensor | None,
    *,
    mu: Scalar = 0.0,
    rho: Scalar = 1.0,
    norm: Tensor | None = None,
    step: int = 2,
    dim: int = -1,
) -> Tensor:
    """`x + rho * At((y - A x) / (norm + mu))`, the data step of GAP, ADMM and their networks.

    With the defaults, the result is the nearest cube to `x` whose snapshot is `y`. With `rho = 1`
    it minimises `|y - A z|^2 + mu |z - x|^2` over `z`. A zero denominator gives no update.

    Args:
        x, mask, step, dim: As for `cassi_forward`.
        y: The measured snapshot.
        mu, rho: Numbers, one-element tensors, or one value a sample.
        norm: Broadcasts to `y`. By default the diagonal of `A At`, which costs nothing extra.

    >>> y, mask = torch.rand(8, 14), torch.rand(8, 8) + 0.1
    >>> x = cassi_project(torch.zeros(4, 8, 8), y, mask)
    >>> torch.allclose(hsifast.cassi_forward(x, mask), y)
    True
    """
    return _project(x, y, mask, norm, mu, rho, step, dim)


@takes_arrays
def cassi_hqs_step(
    x: Tensor,
    s: Tensor,
    y: Tensor,
    mask: Tensor | None,
    *,
    eps: Scalar,
    tau: Scalar,
    step: int = 2,
    dim: int = -1,
) -> Tensor:
    """`(1 - eps * tau) x + eps * tau * s + eps * At(y - A x)`, Eq. 13 of DTLP (Zhang et al., 2021).

    It is a gradient step of length `eps` on `(|y - A x|^2 + tau |x - s|^2) / 2`, where `s` is the
    prior's estimate of the cube. `eps` and `tau` are numbers, one-element tensors, or one value a
    sample. The other arguments are those of `cassi_project`.

    >>> x, s = torch.rand(2, 4, 8, 8)
    >>> cassi_hqs_step(x, s, torch.rand(8, 14), torch.rand(8, 8), eps=0.04, tau=0.8).shape
    torch.Size([4, 8, 8])
    """
    return _hqs_step(x, s, y, mask, eps, tau, step, dim)


class _Step(Fused):
    linear: int  # how many leading arguments the step is linear in

    def allocate(self, x: Tensor, *others: Any) -> Tensor:
        return torch.empty_like(x)

    def call(self, capsules: Sequence[Any], options: Arguments, context: Any) -> None:
        getattr(extension.native, self.name)(*capsules, options, context)

    def composed(self, *args: Any) -> Tensor:
        return self.reference(*args, cassi.forward, cassi.adjoint)

    def save(self, needs: Needs, *args: Any) -> Arguments:
        # The gradients of the linear arguments depend on none of them.
        if True in needs[self.linear :]:
            return args
        return (*[None] * self.linear, *args[self.linear :])

    def restore(self, grad: Tensor, *saved: Any) -> Arguments:
        if saved[0] is not None:
            return saved
        shapes = [grad.shape] * (self.linear - 1) + [
            arguments.snapshot_shape(grad.shape, *saved[-2:])
        ]
        zero = torch.zeros((), dtype=grad.dtype, device=grad.device, requires_grad=True)
        return (*map(zero.expand, shapes), *saved[self.linear :])


class CassiProject(_Step):
    schema = (
        "cassi_project(Tensor x, Tensor y, Tensor? mask, Tensor? norm, Tensor mu, Tensor rho,"
        " int step, int dim) -> Tensor"
    )
    ranks = (4, 3, 4, 3, 1, 1)
    broadcasting = (2, 3, 4, 5)
    linear = 2
    reference = staticmethod(reference.project)

    def fused_backward(self, grad: Tensor, needs: Needs, *saved: Any) -> Gradients:
        x, y, mask, norm, mu, rho, step, dim = saved
        wanted = [needs[0], False, needs[1], needs[2], needs[3] or needs[4], needs[5]]
        found = _StepGradients(
            *_step_backward(grad, x, None, y, mask, norm, mu, rho, False, wanted, step, dim)
        )
        return (
            found.x,
            found.y,
            _summed_like(mask, found.mask),
            _summed_like(norm, found.first_terms) if needs[3] else None,
            _coefficient_gradient(mu, found.first_terms) if needs[4] else None,
            _coefficient_gradient(rho, found.second_terms),
        )


class CassiHqsStep(_Step):
    schema = (
        "cassi_hqs_step(Tensor x, Tensor s, Tensor y, Tensor? mask, Tensor eps, Tensor tau,"
        " int step, int dim) -> Tensor"
    )
    ranks = (4, 4, 3, 4, 1, 1)
    broadcasting = (3, 4, 5)
    linear = 3
    reference = staticmethod(reference.hqs_step)

    def fused_backward(self, grad: Tensor, needs: Needs, *saved: Any) -> Gradients:
        x, s, y, mask, eps, tau, step, dim = saved
        found = _StepGradients(
            *_step_backward(grad, x, s, y, mask, None, eps, tau, True, needs, step, dim)
        )
        return (
            found.x,
            found.s,
            found.y,
            _summed_like(mask, found.mask),
            _coefficient_gradient(eps, found.first_terms),
            _coefficient_gradient(tau, found.second_terms),
        )


def _summed_like(argument: Tensor, gradient: Tensor | None) -> Tensor | None:
    return None if gradient is None else cast(gradient.sum_to_size(argument.shape), argument.dtype)


def _coefficient_gradient(coefficient: Tensor, terms: Tensor | None) -> Tensor | None:
    if terms is None:
        return None
    # Rows first: one sum of everything would round differently for each thread count.
    rows = terms.sum(-1)
    return rows.sum().reshape(coefficient.shape) if coefficient.numel() == 1 else rows.sum(-1)


class _StepGradients(NamedTuple):
    """The leading members of StepGradients in csrc/cassi/cassi.h."""

    x: Tensor | None
    s: Tensor | None
    y: Tensor | None
    mask: Tensor | None
    first_terms: Tensor | None
    second_terms: Tensor | None


def _is_broadcast(mask: Tensor, cube: Tensor) -> bool:
    return bool(mask.numel() != cube.numel())


class CassiStepBackward(Kernel):
    schema = (
        "cassi_step_backward(Tensor grad, Tensor? x, Tensor? s, Tensor? y, Tensor? mask,"
        " Tensor? norm, Tensor first, Tensor second, bool hqs, bool[] wanted, int step, int dim)"
        " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
    )

    def allocate(self, grad: Tensor, *args: Any) -> _StepGradients:
        _, _, _, mask, *_, wanted, step, dim = args
        snapshot, wide = arguments.snapshot_shape(grad.shape, step, dim), accumulator(grad.dtype)
        if not wanted[3]:
            grad_mask = None
        elif _is_broadcast(mask, grad):
            grad_mask = cassi.empty_mask_gradient(grad, *cassi.summed_axes(mask.shape))
        else:
            grad_mask = torch.empty_like(grad)
        return _StepGradients(
            torch.empty_like(grad) if wanted[0] else None,
            torch.empty_like(grad) if wanted[1] else None,
            grad.new_empty(snapshot) if wanted[2] else None,
            grad_mask,
            grad.new_empty(snapshot, dtype=wide) if wanted[4] else None,
            grad.new_empty(snapshot, dtype=wide) if wanted[5] else None,
        )

    def launch(self, out: _StepGradients, grad: Tensor, *args: Any) -> None:
        x, s, y, mask, norm, first, second, hqs, _, step, dim = args
        native, where = extension.native, ((step, dim), context(grad))

        # A broadcast mask's gradient sums over rays, so the sweep only prepares its weights.
        factors, summed_mask = [], None
        if out.mask is not None and _is_broadcast(mask, grad):
            factors = [grad, x] if hqs or norm is not None else [grad, x, mask]
            summed_mask, out = out.mask, out._replace(mask=None)
        weights = [output(y.new_empty(y.shape, dtype=first.dtype)) for _ in factors]
        gradients = (*map(output, out), *weights, *[None] * (3 - len(weights)))

        if hqs:
            inputs = map(capsule, (grad, x, s, y, mask, first, second))
            native.cassi_hqs_step_backward(*inputs, gradients, *where)
        else:
            inputs = map(capsule, (grad, x, y, mask, norm, first, second))
            native.cassi_project_backward(*inputs, gradients, *where)
        if factors:
            native.cassi_mask_gradient(
                [*map(capsule, factors)], weights, output(summed_mask), *where
            )


_project = entry(arguments.project, CassiProject())
_hqs_step = entry(arguments.hqs_step, CassiHqsStep())
_step_backward = CassiStepBackward()
