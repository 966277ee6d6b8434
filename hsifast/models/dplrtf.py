"""DP-LRTF: Zhang, Dong, Yuan, Song and Yu, "Combined Deep Priors With Low-Rank Tensor Factorization
for Hyperspectral Image Restoration", IEEE GRSL 2023. docs/denoising.md describes both pipelines."""

from collections.abc import Callable, Iterable
from typing import Literal, get_args

import torch
from torch import Tensor

from hsifast import ops
from hsifast.arguments.tensors import positive_count
from hsifast.models import gaps, noise, rare_spectra, stripes
from hsifast.models.dplrtf_networks import NetA, NetB
from hsifast.models.stacks import in_tiles
from hsifast.models.standard_cube import StandardCube
from hsifast.models.weights import Storable

Pipeline = Literal["default", "paper"]
Progress = Callable[[range], Iterable[int]]

_STRIPE_ROWS = 24  # that the cube is averaged down to, for finding stripes
_MOST_DRIFT = 3  # of a stripe, over its mean
_PIXELS_AT_ONCE = 1 << 15


class DPLRTF(Storable):
    """Removes Gaussian noise and stripes: Net-A, then `mode3_svd`, then Net-B.

    A new one is untrained. `hsifast.denoise` runs the trained one.

    Args:
        width_a, width_b: The features of the two networks.
        neighbours: The other bands that Net-A sees.
        group: The eigen-images that Net-B cleans at once.
    """

    holds = "DP-LRTF weights"

    def __init__(
        self, *, width_a: int = 32, neighbours: int = 16, width_b: int = 48, group: int = 4
    ) -> None:
        super().__init__()
        sizes = {"width_a": width_a, "neighbours": neighbours, "width_b": width_b, "group": group}
        self.config = {name: positive_count(name, size) for name, size in sizes.items()}
        self.net_a, self.net_b = NetA(width_a, neighbours), NetB(width_b, group)

    @torch.no_grad()
    def forward(
        self,
        x: Tensor,
        *,
        rank: int | None = None,
        sigma: Tensor | None = None,
        nodata: float | None = None,
        pipeline: Pipeline = "default",
        progress: Progress = iter,
    ) -> Tensor:
        """One (C, H, W) cube, with `sigma` (C,). See `hsifast.denoise`, which checks arguments."""
        if pipeline not in get_args(Pipeline):
            raise ValueError(f"pipeline must be one of {get_args(Pipeline)}, not {pipeline!r}")
        cube = StandardCube(x, nodata)
        if cube.pixels > 1:
            with torch.autocast(x.device.type, enabled=False):
                found = (
                    noise.band_noise(cube.values, cube.missing)
                    if sigma is None
                    else sigma / cube.scales
                )
                # A band with no noise must not drown the others.
                levels = found.float().clamp(1e-4, 1e4)[:, None, None]
                run = self._as_published if pipeline == "paper" else self._improved
                run(cube, levels, rank and min(rank, cube.pixels), progress)
        return cube.restored()

    def _improved(
        self, cube: StandardCube, levels: Tensor, rank: int | None, progress: Progress
    ) -> None:
        x, bands = cube.values, len(cube.values)
        for view, found in zip((x, x.mT), self._stripes_both_ways(cube, levels), strict=True):
            _subtract_stretched_(view, found)
        cube.clear_void_()
        basis, images = _subspace(x.div_(levels), cube.pixels, rank)
        residual = x.flatten(1).addmm_(basis, images.flatten(1), alpha=-1)
        if rank is None and len(images) < bands:
            rare = rare_spectra.directions(x, bands - len(images))
            extra = rare.T @ residual
            residual.addmm_(rare, extra, alpha=-1)
            basis = torch.cat([basis, rare], 1)
            images = torch.cat([images, extra.unflatten(1, x.shape[1:])])
            rare_spectra.shrink_(x, max(1, bands - len(images)))
        else:
            x.zero_()
        images = gaps.mirrored_into(images, cube.void)
        for first in progress(range(0, len(images), self.net_b.group)):
            clean = self._clean(images, first)
            residual.addmm_(basis[:, first : first + len(clean)], clean.flatten(1))
        x.mul_(levels)

    def _as_published(
        self, cube: StandardCube, levels: Tensor, rank: int | None, progress: Progress
    ) -> None:
        down, across = (float(s.square().mean()) for s in self._stripes_both_ways(cube, levels))
        x = cube.values if down >= across else cube.values.mT
        void = cube.void if down >= across or cube.void is None else cube.void.T
        bands = torch.arange(len(x), device=x.device)
        found = self._noise_and_stripes(gaps.mirrored_into(x, void), bands, progress)
        found *= 1 if void is None else ~void
        rank = rank or len(_subspace((x - found[:, 1]) / levels, cube.pixels, None)[1])
        weights = (cube.scales / cube.scales.max()).float()[:, None, None]
        basis, _, images = ops.mode3_svd((x - found[:, 0]) * weights, rank)
        images = gaps.mirrored_into(images, void)
        for image, level in zip(images, noise.spatial_noise(images).clamp(min=1e-6), strict=True):
            image.copy_(self._clean(image[None] / level, 0)[0] * level)
        x.copy_(torch.tensordot(basis, images, 1) / weights.clamp(min=1e-30))

    def _stripes_both_ways(self, cube: StandardCube, levels: Tensor) -> tuple[Tensor, Tensor]:
        """Down the columns, then along the rows."""
        x = cube.values
        live = torch.ones_like(x[0]) if cube.void is None else (~cube.void).float()
        return self._stripes(x, live, levels), self._stripes(x.mT, live.T, levels)

    def _stripes(self, x: Tensor, live: Tensor, levels: Tensor) -> Tensor:
        """In blocks of rows, whose means have less noise and cost Net-A less time."""
        shares = _averaged(live[None])[0]
        means = _averaged(x) / shares.clamp(min=1e-9)
        unit = levels * (len(shares) / len(live)) ** 0.5
        constant = stripes.column_offsets(means / unit, shares > 0.5) * unit
        # Net-A adds how a stripe drifts or breaks off. Unchecked, it may take an edge for one.
        striped = (constant.abs() > unit).flatten(1).any(1).nonzero()[:, 0]
        rest = gaps.mirrored_into(means - constant, shares <= 0.5)
        drift = self._noise_and_stripes(rest, striped, iter)[:, 1]
        limit = _MOST_DRIFT * constant.abs()
        return constant + (drift - drift.mean(1, keepdim=True)).clamp(-limit, limit)

    def _noise_and_stripes(self, x: Tensor, bands: Tensor, progress: Progress) -> Tensor:
        """(C, 2, H, W), and zero for the other bands."""
        details, found = self.net_a.details(x), x.new_zeros(len(x), 2, *x.shape[1:])
        at_once = max(1, _PIXELS_AT_ONCE * (1 if x.is_cpu else 32) // x[0].numel())
        for first in progress(range(0, len(bands), at_once)):
            chosen = bands[first : first + at_once]
            inputs, unit = self.net_a.inputs(details, chosen)
            found[chosen] = in_tiles(self.net_a, inputs, 2, NetA.DEPTH) * unit
        return found

    def _clean(self, images: Tensor, first: int) -> Tensor:
        """The group of eigen-images from `first` on, without its unit noise."""
        group = images[first : first + self.net_b.group]
        inputs = self.net_b.inputs(images, first)[None]
        return group - in_tiles(self.net_b, inputs, self.net_b.group, NetB.REACH)[0, : len(group)]


def _blocks(height: int, like: Tensor) -> Tensor:
    """(rows, H): how much of each row lies in each of the blocks that cover the height."""
    count = min(height, _STRIPE_ROWS)
    edges = torch.linspace(0, height, count + 1, dtype=like.dtype, device=like.device)[:, None]
    covered = (edges - torch.arange(height, device=like.device)).clamp(0, 1)
    return covered.diff(dim=0)


def _averaged(x: Tensor) -> Tensor:
    blocks = _blocks(x.shape[1], x)
    return torch.bmm((blocks / blocks.sum(1, keepdim=True)).expand(len(x), -1, -1), x)


def _subtract_stretched_(x: Tensor, means: Tensor) -> None:
    x.baddbmm_(_blocks(x.shape[1], x).T.expand(len(x), -1, -1), means, alpha=-1)


def _subspace(x: Tensor, pixels: int, rank: int | None) -> tuple[Tensor, Tensor]:
    """The basis and the eigen-images of a cube with unit noise."""
    basis, values, images = ops.mode3_svd(x, rank or min(noise.MOST_RANK, len(x), pixels))
    rank = rank or noise.signal_rank(values, len(x), pixels)
    return basis[:, :rank], images[:rank]
