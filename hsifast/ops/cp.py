"""DTLP's rank-1 block and its CP module. Each reads the map twice at most, and writes it once."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from hsifast.arguments import cp as arguments
from hsifast.arrays import takes_arrays
from hsifast.ops import extension
from hsifast.ops.extension import capsule, context, output
from hsifast.ops.layout import empty_cube_like
from hsifast.ops.plans import entry
from hsifast.ops.registration import Arguments, Gradients, Kernel, Needs, Stateful
from hsifast.reference import cp as reference


@takes_arrays
def rank1_block(
    x: Tensor,
    channel_weight: Tensor,
    channel_bias: Tensor,
    spatial_weight: Tensor,
    spatial_bias: Tensor,
) -> Tensor:
    """The rank-1 tensor generating block of DTLP (Zhang et al., CVPR 2021).

    It pools `x` down to each of its axes, gates the three vectors, and returns their outer product:

        sigmoid(W mean_hw x + b) (x) sigmoid(a_h mean_cw x + b_h) (x) sigmoid(a_w mean_ch x + b_w)

    Args:
        x: A feature map, (N, C, H, W) or (C, H, W).
        channel_weight, channel_bias: `W`, (C, C), and `b`, (C,).
        spatial_weight, spatial_bias: `(a_h, a_w)` and `(b_h, b_w)`.

    >>> zeros = torch.zeros(2, 2), torch.zeros(2), torch.zeros(2), torch.zeros(2)
    >>> rank1_block(torch.rand(2, 4, 5), *zeros).unique()
    tensor([0.1250])
    """
    return _rank1_block(x, channel_weight, channel_bias, spatial_weight, spatial_bias)


@takes_arrays
def cp_attention(
    x: Tensor,
    channel_weight: Tensor,
    channel_bias: Tensor,
    spatial_weight: Tensor,
    spatial_bias: Tensor,
    fusion_weight: Tensor,
    fusion_bias: Tensor,
) -> Tensor:
    """DTLP's deep CP decomposition of rank r: `x` times an attention made of r rank-1 tensors.

    From `t = x`, with rank-1 blocks `up_i` and `down_i`:

        O_i = up_i(t)        d = t - O_i        t = d + down_i(d)
        result = x * conv3x3(concat(O_1, O_1 + O_2, ..., O_1 + ... + O_r))

    None of those tensors is made. `hsifast.nn.DeepCP` holds the weights.

    Args:
        x: A feature map, (N, C, H, W) or (C, H, W).
        channel_weight, channel_bias, spatial_weight, spatial_bias: Those of `rank1_block`, stacked
            for the 2r - 1 blocks `up_1, down_1, ..., up_r`. `down_r` would have no effect.
        fusion_weight, fusion_bias: The convolution's, (C, r * C, 3, 3) and (C,).

    >>> cp_attention(torch.rand(8, 4, 5), *hsifast.nn.DeepCP(8).parameters()).shape
    torch.Size([8, 4, 5])
    """
    weights = (channel_weight, channel_bias, spatial_weight, spatial_bias)
    return _cp_attention(x, *weights, fusion_weight, fusion_bias)


def _exported(weights: Sequence[Tensor | None]) -> tuple[Any, ...]:
    """As Weights in csrc/cp/cp.h."""
    return (*[None if w is None else capsule(w.contiguous()) for w in weights], None, None)[:6]


def _scratch(state: Tensor, x: Any, weights: tuple[Any, ...], backward: bool) -> Tensor:
    return state.new_empty(extension.native.cp_scratch_size(x, weights, backward))


class _Rank1Terms(Stateful):
    def allocate_state(self, x: Tensor, *weights: Tensor) -> Tensor:
        samples, channels, height, width = x.shape
        size = 2 * (channels + height + width) + 3
        if len(weights) > 4:
            blocks = weights[0].shape[0]
            size = blocks * size + (blocks + 3) // 2 * (9 * channels + height + width + 4)
        return x.new_empty(samples, size, dtype=weights[0].dtype)

    def allocate(self, x: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        return empty_cube_like(x, x.shape), self.allocate_state(x, *weights)

    def scratch(self, outputs: Arguments, x: Tensor, *weights: Tensor) -> tuple[Tensor]:
        return (_scratch(outputs[1], capsule(x), _exported(weights), False),)

    def call(self, capsules: Sequence[Any], options: Arguments, context: Any) -> None:
        x, *weights, out, state, scratch = capsules
        extension.native.cp_forward(x, (*weights, None, None)[:6], out, state, scratch, context)

    def is_one_call(self, x: Tensor, *weights: Tensor) -> bool:
        return all(map(Tensor.is_contiguous, weights))

    def launch(self, out: Any, x: Tensor, *weights: Tensor) -> None:
        super().launch(out, x, *map(Tensor.contiguous, weights))

    def fused_backward(self, grad: Tensor, needs: Needs, x: Tensor, *others: Tensor) -> Gradients:
        *weights, state = others
        padded = (*weights, None, None)[:6]
        found = _backward(grad, x, state, *padded, needs[0], True in needs[1:])
        return found[: len(needs)]


_GATES = "Tensor channel_weight, Tensor channel_bias, Tensor spatial_weight, Tensor spatial_bias"


class Rank1Block(_Rank1Terms):
    schema = f"rank1_block(Tensor x, {_GATES}) -> (Tensor, Tensor)"
    reference = staticmethod(reference.block)


class CpAttention(_Rank1Terms):
    schema = (
        f"cp_attention(Tensor x, {_GATES}, Tensor fusion_weight, Tensor fusion_bias)"
        " -> (Tensor, Tensor)"
    )
    reference = staticmethod(reference.module)


class CpBackward(Kernel):
    schema = (
        f"cp_backward(Tensor grad, Tensor x, Tensor state, {_GATES}, Tensor? fusion_weight,"
        " Tensor? fusion_bias, bool of_x, bool of_weights)"
        " -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)"
    )

    def allocate(self, grad: Tensor, x: Tensor, state: Tensor, *others: Any) -> Gradients:
        *weights, of_x, of_weights = others
        return (
            empty_cube_like(x, x.shape) if of_x else None,
            *(w.new_empty(w.shape) if of_weights and w is not None else None for w in weights),
        )

    def launch(self, out: Gradients, grad: Tensor, x: Tensor, state: Tensor, *others: Any) -> None:
        *weights, _, of_weights = others
        grad_x, exported = out[0], _exported(weights)
        destination = output(grad_x)
        # The kernels walk all maps in one order, and would crawl across one that has another.
        if grad_x is not None and _fastest_axis(grad) not in (None, _fastest_axis(grad_x)):
            grad = grad_x.copy_(grad)
        source, lead = capsule(grad), capsule(x)
        extension.native.cp_backward(
            source,
            lead,
            exported,
            capsule(state.contiguous()),
            destination,
            _exported(out[1:]) if of_weights else None,
            output(_scratch(state, lead, exported, True)),
            context(grad),
        )


def _fastest_axis(tensor: Tensor) -> int | None:
    return next((a for a in (3, 2, 1) if tensor.stride(a) == 1 and tensor.shape[a] > 1), None)


_rank1_block = entry(arguments.rank1_block, Rank1Block())
_cp_attention = entry(arguments.cp_attention, CpAttention())
_backward = CpBackward()
