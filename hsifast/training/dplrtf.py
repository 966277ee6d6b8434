"""What DP-LRTF's two networks learn from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from hsifast.models.dplrtf_networks import NetA, NetB
from hsifast.ops import mode3_svd
from hsifast.training.layouts import log_uniform
from hsifast.training.scenes import Scenes

_BANDS_PER_EXAMPLE = 3


def _normal(rng: Generator, *shape: int) -> Tensor:
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def _stripes(rng: Generator, bands: int, height: int, width: int) -> Tensor:
    """Offsets of up to 1 down some columns. They may drift, break off, or repeat in all bands."""
    density = rng.choice([rng.uniform(0.03, 0.2), log_uniform(rng, 0.01, 1)])
    shape = (bands, 1, width)
    offsets = rng.uniform(-1, 1, shape) * (rng.random(shape) < density)
    if rng.random() < 0.1:
        offsets *= rng.random((bands, 1, 1)) < 0.3
    if rng.random() < 0.05:  # dust on the slit
        offsets = offsets[:1] * rng.uniform(0.5, 1, shape)
    rows = np.linspace(0, 1, height)[:, None]
    if rng.random() < 0.2:
        offsets = offsets * (1 + rng.random(shape) * np.sin(rng.uniform(0, 8, shape) * (rows + 1)))
    if rng.random() < 0.1:
        offsets = offsets * (np.abs(rows - rng.random(shape)) < rng.uniform(0.2, 1, shape))
    return torch.from_numpy(offsets).float().expand(bands, height, width)


@dataclass
class NetATask:
    """Gaussian noise that differs from band to band, plus stripes."""

    network: NetA
    patch: tuple[int, int]

    def example(self, rng: Generator, scenes: Scenes) -> tuple[Tensor, ...]:
        height, width = self.patch
        # The default pipeline shows this network a cube whose rows are averaged in blocks.
        block = int(rng.choice([1, 1, 2, 4, 8, 12]))
        clean = functional.avg_pool2d(scenes.draw(rng, None, height * block, width), (block, 1))
        if rng.random() < 0.1:
            clean = clean[:: -(-len(clean) // rng.integers(1, 13))]
        bands = len(clean)
        clean = clean / (clean.amax((1, 2), keepdim=True) + 0.05) ** rng.random()
        spread = (rng.choice([0.1, 0.6]) * _normal(rng, bands, 1, 1)).exp()
        sigma = log_uniform(rng, 0.003, 0.3) * spread
        stripes = sigma * log_uniform(rng, 0.3, 15) * _stripes(rng, bands, height, width)
        stripes *= rng.random() < 0.75
        noise = sigma / block**0.5 * _normal(rng, *clean.shape) + stripes
        if rng.random() < 0.15:  # stripes along the rows are left to a second, transposed run
            crossing = sigma * _stripes(rng, bands, width, height).mT
            clean = clean + log_uniform(rng, 0.3, 10) / block**0.5 * crossing

        chosen = torch.from_numpy(rng.integers(bands, size=_BANDS_PER_EXAMPLE))
        inputs, unit = self.network.inputs(self.network.details(clean + noise), chosen)
        return inputs, torch.stack([noise[chosen], stripes[chosen]], 1) / unit

    def loss(self, network: Callable[..., Tensor], batch: Sequence[Tensor]) -> Tensor:
        inputs, truth = batch
        # The paper's weight of 0.01 is for a noise of about 0.1, and the network's is 1.
        error = 0.1 * (network(inputs) - truth)
        return error[:, 0].square().mean() + 0.01 * error[:, 1].abs().mean()

    def figures(self, batch: Sequence[Tensor]) -> dict[str, float]:
        inputs, truth = batch
        left = (self.network(inputs) - truth).square().sum((0, 2, 3))
        gains = 10 * (truth.square().sum((0, 2, 3)) / left).log10()
        return dict(zip(("dB less noise", "dB less stripes"), gains.tolist(), strict=True))


@dataclass
class NetBTask:
    """The eigen-images of a scene, at any strength against white noise."""

    network: NetB
    patch: tuple[int, int]

    def example(self, rng: Generator, scenes: Scenes) -> tuple[Tensor, ...]:
        height, width = self.patch
        # The mean and the basis belong to more of the scene than the patch shows.
        shrink = int(rng.choice([1, 1, 2]))
        scene = scenes.draw(rng, None, 2 * height * shrink, 2 * width * shrink)
        scene = functional.avg_pool2d(scene, shrink)
        typical = torch.linalg.vector_norm(scene, dim=0).mean().clamp(min=1e-3)
        scene -= scene.mean((1, 2), keepdim=True) * rng.uniform(0.5, 1.3)
        rank = min(len(scene), int(rng.choice([1, int(rng.integers(2, 13))], p=[0.08, 0.92])))
        basis = mode3_svd(scene[:, ::2, ::2], rank)[0] * _normal(rng, rank).sign()
        top, left = rng.integers(height), rng.integers(width)
        images = torch.tensordot(basis.T, scene[:, top : top + height, left : left + width], 1)

        # Real spectra vary in more ways than modelled ones, so the weak images are lifted.
        sizes = torch.linalg.vector_norm(images, dim=(1, 2), keepdim=True).clamp(min=1e-6)
        images = images * (sizes[0] / sizes).clamp(max=3000) ** rng.uniform(0, 0.4)
        clean = images * log_uniform(rng, 1.5, 150) / typical
        # The noise level is only ever estimated.
        noise = _normal(rng, *clean.shape) * log_uniform(rng, 0.95, 1.05)

        group = self.network.group
        first = group * int(rng.integers(-(-rank // group)))
        truth = self.network.inputs(noise, first)[self.network.GUIDES :]
        return self.network.inputs(clean + noise, first)[None], truth[None]

    def loss(self, network: Callable[..., Tensor], batch: Sequence[Tensor]) -> Tensor:
        inputs, truth = batch
        return ((network(inputs) - truth) * (truth != 0)).square().mean()

    def figures(self, batch: Sequence[Tensor]) -> dict[str, float]:
        gain = batch[1].square().mean() / self.loss(self.network, batch)
        return {"dB less noise": 10 * float(gain.log10())}
