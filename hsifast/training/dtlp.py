"""What DTLP learns from: snapshots of scenes, through random masks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from hsifast import metrics, ops
from hsifast.arguments.cassi import spread
from hsifast.models import DTLP, low_rank_tv
from hsifast.models.dtlp import brightness
from hsifast.nn import CASSI
from hsifast.training.layouts import log_uniform
from hsifast.training.scenes import Scenes


def _mask(rng: Generator, height: int, width: int) -> Tensor:
    """Binary, or as a real camera sees one: blurred, grey, and maybe coarser than the pixels."""
    cell = rng.choice([1, 2], p=[0.6, 0.4])
    cells = rng.random((height, width)) < rng.choice([0.5, rng.uniform(0.25, 0.7)])
    mask = cells.repeat(cell, 0).repeat(cell, 1)[:height, :width].astype(np.float32)
    if rng.random() < 0.65:
        mask = ndimage.gaussian_filter(mask, cell * rng.uniform(0.25, 0.5))
        mask = (mask + rng.uniform(0, 0.1)) * rng.uniform(0.85, 1, mask.shape)
    return torch.from_numpy(mask / max(mask.max(), 1e-3)).float()


def _capture(rng: Generator, scene: Tensor, mask: Tensor, step: int) -> Tensor:
    """Half are exact. The rest have read and shot noise, and some a mask that is a little off."""

    def normal(like: Tensor) -> Tensor:
        return torch.from_numpy(rng.standard_normal(like.shape, np.float32))

    if rng.random() < 0.5:
        return ops.cassi_forward(scene, mask, step=step)
    if rng.random() < 0.5:
        shifted = mask.roll(int(rng.choice([-1, 1])), int(rng.integers(2)))
        mask = mask.lerp(shifted, rng.uniform(0, 0.25)) * (1 + rng.uniform(0, 0.08) * normal(mask))
    y = ops.cassi_forward(scene, mask, step=step)
    peak, shot = y.max().clamp(min=1e-6), rng.random()
    deviation = peak * log_uniform(rng, 0.001, 0.04) * (1 - shot + shot * y.abs() / peak).sqrt()
    return y + deviation * normal(y)


@dataclass
class DTLPTask:
    """A patch is a whole scene for the camera, unless the model works on tiles.

    A start from low-rank TV costs more than a training step. Such a model learns from a pool of
    solved scenes, each of twice a patch's height.
    """

    network: DTLP
    patch: tuple[int, int]
    pool: int
    _solved: dict[tuple[Scenes, int], tuple[Tensor, ...]] = field(default_factory=dict)

    @property
    def step(self) -> int:
        return self.network.step or 2

    def example(self, rng: Generator, scenes: Scenes) -> tuple[Tensor, ...]:
        """The scene, the mask, the snapshot, and for a warm model its start."""
        height, width = self.patch
        if self.network.tile:
            return self._tile(rng, scenes)
        if not self.network.warm:
            scene, mask = (
                scenes.draw(rng, self.network.bands, height, width),
                _mask(rng, height, width),
            )
            return scene[None], mask[None, None], _capture(rng, scene, mask, self.step)[None]
        number = int(rng.integers(self.pool))
        if (scenes, number) not in self._solved:
            self._solved[scenes, number] = self._solve(scenes, number)
        top, flipped, gain = (
            rng.integers(height + 1),
            rng.random() < 0.5,
            log_uniform(rng, 0.7, 1.4),
        )
        rows = (
            part[None, ..., top : top + height, :].float() for part in self._solved[scenes, number]
        )
        scene, mask, y, start = (part.flip(-2) if flipped else part for part in rows)
        return gain * scene, mask[:, None], gain * y, gain * start

    def _tile(self, rng: Generator, scenes: Scenes) -> tuple[Tensor, ...]:
        """Cut from a wider scene as it lands on the sensor, and turned as in the paper."""
        (height, width), bands = self.patch, self.network.bands
        size = (width, height + 2 * spread(bands, self.step))
        scene, mask = scenes.draw(rng, bands, *size), _mask(rng, *size)
        y = _capture(rng, scene, mask, self.step)
        sheared = (ops.shear(cube, step=self.step) for cube in (scene, mask.expand_as(scene)))
        first = rng.integers(y.shape[1] - height + 1)
        return tuple(part[None, ..., first : first + height].mT for part in (*sheared, y))

    def _solve(self, scenes: Scenes, number: int) -> tuple[Tensor, ...]:
        rng, size = np.random.default_rng([number, 2]), (2 * self.patch[0], self.patch[1])
        scene, mask = scenes.draw(rng, self.network.bands, *size), _mask(rng, *size)
        y, device = _capture(rng, scene, mask, self.step), self.network.tau.device
        scene, mask, y = scene.to(device), mask.to(device), y.to(device)
        camera = CASSI(mask, len(scene), step=self.step)
        # The brightest part of a larger scene may lie outside this one.
        unit = brightness(y, camera) * rng.choice([1, log_uniform(rng, 1, 3)])
        start, dark = low_rank_tv.solve(y / unit, camera, range(low_rank_tv.STEPS))
        return (scene / unit).half(), mask, y / unit - dark, start.half()

    def _run(self, network: Callable[..., Tensor], batch: Sequence[Tensor]) -> Tensor:
        _, mask, y, *start = batch
        step = 0 if self.network.tile else self.step
        return network(y, CASSI(mask, self.network.bands, step=step), *start)

    def loss(self, network: Callable[..., Tensor], batch: Sequence[Tensor]) -> Tensor:
        squares = (self._run(network, batch) - batch[0]).square()
        # After low-rank TV, errors differ a hundredfold between scenes, and all should count.
        return (squares.mean((2, 3)) + 2e-5).log().mean() if self.network.warm else squares.mean()

    def figures(self, batch: Sequence[Tensor]) -> dict[str, float]:
        cubes = {"dB PSNR": self._run(self.network, batch)}
        if self.network.warm:
            cubes["for low-rank TV"] = batch[3]
        return {name: float(metrics.psnr(cube, batch[0]).mean()) for name, cube in cubes.items()}
