"""DP-LRTF's two networks. docs/denoising.md says which of their choices are not the paper's."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsifast.models.stacks import ConvolutionStack, detail


class NetA(nn.Module):
    """Predicts a band's whole noise, and the stripes in it that run down the columns."""

    DEPTH = 8
    _WINDOW = 15  # of the local mean, which says nothing about noise and would swamp it
    _SOFT_LIMIT = 8.0

    def __init__(self, width: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.stack = ConvolutionStack(1 + neighbours, width, 2, self.DEPTH)

    @classmethod
    def details(cls, cube: Tensor) -> Tensor:
        """What `inputs` takes in place of a (C, H, W) cube."""
        return detail(cube[None], cls._WINDOW)[0]

    def inputs(self, details: Tensor, bands: Tensor) -> tuple[Tensor, Tensor]:
        """The network's input for these bands, and the unit of its output, (B, 1, 1, 1)."""
        index = torch.arange(len(details), device=bands.device)
        nearest = (index - bands[:, None]).abs().argsort(stable=True)[:, : 1 + self.neighbours]
        pixels = details[nearest].flatten(2)
        own = pixels[:, :1]
        # Each neighbour is scaled to fit the band, so that a dead or unlike one drops out.
        energy = torch.linalg.vector_norm(pixels, dim=2, keepdim=True).square()
        gains = pixels @ own.mT / energy.clamp(min=1e-30)
        gains[:, 0] = 0
        differences = torch.addcmul(own, gains, pixels, value=-1).unflatten(2, details.shape[1:])
        # Neither noise nor stripes cancel between bands, or between columns.
        steps = differences - differences.roll(1, 3)
        roughness = torch.linalg.vector_norm(steps, dim=(2, 3), keepdim=True).amin(1, keepdim=True)
        unit = roughness / (2 * details[0].numel()) ** 0.5
        scaled = differences.div_(self._SOFT_LIMIT * unit.clamp(min=1e-30))
        limited = scaled.tanh_().mul_(self._SOFT_LIMIT / 2)
        lacking = 1 + self.neighbours - limited.shape[1]
        return functional.pad(limited, (0, 0, 0, 0, 0, lacking)), unit

    def forward(self, inputs: Tensor) -> Tensor:
        """(B, 2, H, W): the noise and the stripes."""
        return self.stack(inputs)


class NetB(nn.Module):
    """Predicts the noise in a group of eigen-images, scaled so that it has a deviation of 1.

    The leading eigen-images come along as guides: they show the same edges, with far less noise.
    """

    DEPTH = 17
    GUIDES = 3
    _WINDOWS = (3, 9)
    REACH = DEPTH + max(_WINDOWS) // 2

    def __init__(self, width: int, group: int) -> None:
        super().__init__()
        self.group = group
        inputs = (self.GUIDES + group) * (1 + len(self._WINDOWS))
        self.stack = ConvolutionStack(inputs, width, group, self.DEPTH)

    def inputs(self, images: Tensor, first: int) -> Tensor:
        """The guides, then the group from `first` on, out of (r, H, W). Missing ones are zero."""
        parts = (images[: self.GUIDES], self.GUIDES), (images[first:][: self.group], self.group)
        return torch.cat(
            [functional.pad(part, (0, 0, 0, 0, 0, n - len(part))) for part, n in parts]
        )

    def forward(self, inputs: Tensor) -> Tensor:
        inputs = inputs.contiguous(memory_format=torch.channels_last)
        # An edge may be thousands of times the noise. asinh tames it, and leaves flat parts linear.
        views = [inputs, *(detail(inputs, side) for side in self._WINDOWS)]
        return self.stack(torch.cat(views, 1).mul_(0.5).asinh_())
