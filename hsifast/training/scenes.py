"""Where training and validation cubes come from: a generator, or a folder of the user's."""

from functools import lru_cache
from typing import Any, Protocol

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from hsifast.training import layouts, spectra


class Scenes(Protocol):
    def draw(self, rng: Generator, bands: int | None, height: int, width: int) -> Tensor:
        """A (C, H, W) crop of a scene whose peak is about 1. With no `bands`, it has any number."""


def crop(rng: Generator, image: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """A window in one of eight orientations. An image that is too small is mirrored."""
    image = image.swapaxes(1, 2) if rng.random() < 0.5 else image
    top, left = (rng.integers(max(0, n) + 1) for n in np.subtract(image.shape[1:], (height, width)))
    window = image[:, top : top + height, left : left + width]
    missing = ((0, 0), (0, height - window.shape[1]), (0, width - window.shape[2]))
    return np.pad(window, missing, "symmetric")[:, :: rng.choice([1, -1]), :: rng.choice([1, -1])]


@lru_cache(maxsize=512)
def _layout(index: int) -> NDArray[np.float16]:
    maps = layouts.layout(np.random.default_rng([index, 1]))
    return (maps / np.percentile(maps.sum(0), 99.9)).astype(np.float16)


class GeneratedScenes:
    """Each draw gives one of the numbered layouts new spectra."""

    def __init__(self, numbers: range) -> None:
        self._numbers = numbers

    def draw(self, rng: Generator, bands: int | None, height: int, width: int) -> Tensor:
        maps = crop(rng, _layout(self._numbers[rng.integers(len(self._numbers))]), height, width)
        if bands is None:
            bands, span = int(rng.integers(12, 41)), layouts.log_uniform(rng, 0.4, 5)
        else:
            span = rng.uniform(0.9, 1.5)  # visible light
        radiances = torch.from_numpy(spectra.radiances(rng, len(maps), bands, span))
        return torch.tensordot(radiances, torch.from_numpy(maps.copy()).float(), 1)


def generated() -> tuple[Scenes, Scenes]:
    """Training and validation scenes, which share no layout."""
    return GeneratedScenes(range(32, 288)), GeneratedScenes(range(32))
