"""The network that each phase of DTLP applies."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsifast.arguments.tensors import positive_count
from hsifast.nn import DeepCP
from hsifast.nn.cp import initialise_

_RESIDUAL_SIZE = 0.1


def _convolution(inputs: int, outputs: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, padding=1)
    assert layer.bias is not None
    initialise_(layer.weight, 9 * inputs, 9 * outputs)
    nn.init.zeros_(layer.bias)
    return layer


def _pair(features: int) -> nn.Sequential:
    first, second = _convolution(features, features), _convolution(features, features)
    return nn.Sequential(first, nn.ReLU(inplace=True), second)


class _Coarser(nn.Module):
    """Adds what the features say at half the resolution, and at `levels - 1` halvings more."""

    def __init__(self, outer: int, features: int, levels: int) -> None:
        super().__init__()
        self.down, self.up = nn.Conv2d(outer, features, 1), nn.Conv2d(features, outer, 1)
        self.before, self.after = _pair(features), _pair(features)
        self.inner = _Coarser(features, features, levels - 1) if levels > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        small = self.down(functional.avg_pool2d(x, 2, ceil_mode=True))
        small = self.inner(self.before(small).add_(small))
        small = self.up(self.after(small).add_(small))
        large = functional.interpolate(small, scale_factor=2.0, mode="bilinear")
        return x + large[..., : x.shape[2], : x.shape[3]]


class DTLPPrior(nn.Module):
    """One phase's estimate of a cube (N, C, H, W) from the current one. It runs channels-last.

    `DTLP` describes the arguments. `inputs` is for a subclass that shows it more than the cube.
    """

    def __init__(
        self,
        bands: int,
        *,
        rank: int = 4,
        features: int = 64,
        residual: bool = False,
        levels: int = 0,
        inputs: int | None = None,
    ) -> None:
        super().__init__()
        bands, features = positive_count("bands", bands), positive_count("features", features)
        self.residual = residual
        self.head = _convolution(inputs or bands, features)
        self.coarse = _Coarser(features, features * 3 // 2, levels) if levels else nn.Identity()
        self.encoder = _pair(features)
        self.cp = DeepCP(features, rank)
        self.tail = _convolution(features, bands)
        if residual:
            nn.init.zeros_(self.tail.weight)

    def forward(self, x: Tensor) -> Tensor:
        shallow = self.head(x.contiguous(memory_format=torch.channels_last))
        return self.estimate(x, self.deepen(shallow))

    def deepen(self, shallow: Tensor) -> Tensor:
        shallow = self.coarse(shallow)
        return self.cp(self.encoder(shallow)).add_(shallow)

    def estimate(self, x: Tensor, deep: Tensor) -> Tensor:
        found = self.tail(deep)
        return torch.add(x, found, alpha=_RESIDUAL_SIZE) if self.residual else found.relu_()
