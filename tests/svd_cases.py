"""Calls of the mode-3 SVD, and cubes with chosen singular values, for the tests to share."""

from dataclasses import dataclass, field

import torch

import hsifast
from hsifast import reference
from tests.cases import laid_out

OPERATORS = ["mode3_svd", "mode3_lowrank"]


def orthonormal(rows, columns):
    return torch.linalg.qr(torch.randn(rows, columns, dtype=torch.float64)).Q


def cube_with(values, bands, height, width):
    """(C, H, W) in float64. Singular values that are not given are zero."""
    values = torch.as_tensor(values, dtype=torch.float64)
    left, right = orthonormal(bands, len(values)), orthonormal(height * width, len(values))
    return (left * values @ right.T).view(bands, height, width)


@dataclass
class Case:
    operator: str
    shape: tuple = (2, 5, 4, 3)
    rank: int = 2
    dtype: torch.dtype = torch.float64
    layouts: list = field(default_factory=lambda: ["contiguous"])

    def function(self, module):
        """With one result: the three factors are joined."""
        if self.operator == "mode3_lowrank":
            return lambda x: module.mode3_lowrank(x, self.rank)
        return lambda x: torch.cat([f.flatten(1) for f in module.mode3_svd(x, self.rank)], 1)

    def cube(self, device):
        samples, bands, height, width = self.shape
        values = torch.linspace(4, 0.1, min(bands, height * width))
        x = torch.empty(self.shape, dtype=torch.float64)
        for n in range(samples):
            x[n] = cube_with(values, bands, height, width)
        return laid_out(x.to(device, self.dtype), self.layouts[0])

    def twins(self, device, requires_grad=False):
        """The native function, the reference, and arguments for either."""
        x = self.cube(device).detach().requires_grad_(requires_grad)
        return self.function(hsifast), self.function(reference), (x,)
