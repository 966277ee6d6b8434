"""The body of DP-LRTF's two networks, and a way to run one on an image of any size."""

from collections.abc import Callable
from itertools import pairwise, product

import torch
from torch import Tensor, nn
from torch.nn import functional

# Few enough for feature maps to stay in a CPU's cache, and enough to fill a GPU.
_CPU_TILE, _GPU_TILE = 384, 1024


class ConvolutionStack(nn.Module):
    """`depth` 3x3 convolutions with ReLU. A skip round each inner pair replaces normalisation."""

    def __init__(self, inputs: int, width: int, outputs: int, depth: int) -> None:
        super().__init__()
        sizes = [inputs, *[width] * (depth - 1), outputs]
        self.layers = nn.ModuleList(
            nn.Conv2d(sizes[i], sizes[i + 1], 3, padding=1) for i in range(depth)
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        head, *inner, tail = self.layers
        x = head(x.to(next(self.parameters()).dtype, memory_format=torch.channels_last))
        for first, second in zip(inner[::2], inner[1::2], strict=False):
            x = second(first(x).relu_()).add_(x)
        return tail(inner[-1](x).relu_() if len(inner) % 2 else x)


def detail(images: Tensor, side: int) -> Tensor:
    """What is left of (N, C, H, W) when the mean of a square round each pixel is taken away."""
    mean = images
    for window, padding in (((1, side), (0, side // 2)), ((side, 1), (side // 2, 0))):
        mean = functional.avg_pool2d(mean, window, 1, padding, count_include_pad=False)
    return images - mean


def _spans(length: int, tile: int, reach: int) -> list[tuple[slice, slice, slice]]:
    """For each tile along an axis: what it reads, what it writes, and where that is in the tile."""
    count = -(-length // tile)
    edges = [length * i // count for i in range(count + 1)]
    return [
        (
            slice(max(0, start - reach), end + reach),
            slice(start, end),
            slice(min(start, reach), min(start, reach) + end - start),
        )
        for start, end in pairwise(edges)
    ]


def in_tiles(network: Callable[[Tensor], Tensor], x: Tensor, outputs: int, reach: int) -> Tensor:
    """network(x), for one that sees `reach` pixels each way. Tiles overlap by that: no seams."""
    tile = _CPU_TILE if x.is_cpu else _GPU_TILE
    result = x.new_empty(len(x), outputs, *x.shape[2:])
    for rows, columns in product(*(_spans(size, tile, reach) for size in x.shape[2:])):
        found = network(x[..., rows[0], columns[0]])
        result[..., rows[1], columns[1]] = found[..., rows[2], columns[2]]
    return result
