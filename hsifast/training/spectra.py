"""Modelled spectra: reflectances with the edges and absorption bands of pigments, under a lamp."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.special import expit

from hsifast.training.layouts import log_uniform


def _features(rng: Generator, count: int, position: NDArray[Any], per_curve: int) -> NDArray[Any]:
    """(count, C): sums of edges and bumps, 8 to 50 nm wide. A unit of `position` is 200 nm."""
    shape = (count, per_curve, 1)
    centres = rng.uniform(-0.1, position[-1] + 0.1, shape)
    distance = (position - centres) / log_uniform(rng, 0.04, 0.25, shape)
    # Most edges rise with the wavelength, as those of yellow, red and leaves do.
    edges = (expit(1.6 * distance) - 0.5) * rng.choice([1, -1], shape, p=[0.75, 0.25])
    bumps = (np.exp(-0.5 * (distance / 1.4) ** 2) - 0.4) * rng.choice([1, -1], shape)
    heights = rng.random(shape) * 0.5 ** (np.arange(per_curve)[:, None] / max(1, position[-1]))
    return (heights * np.where(rng.random(shape) < 0.5, edges, bumps)).sum(1)


def radiances(rng: Generator, materials: int, bands: int, span: float) -> NDArray[np.float32]:
    """(C, materials) over `span` times 200 nm. The first material is white."""
    position = np.linspace(0, span, bands)
    per_curve = 2 + round(2 * span)
    saturation = rng.choice([0.7, 3, 7], (materials, 1), p=[0.25, 0.35, 0.4])
    own = saturation * _features(rng, materials, position, per_curve)
    # The materials of one scene are often of one family.
    kinship = rng.choice([0, rng.random()])
    family = 4 * _features(rng, 1, position, per_curve)
    logits = rng.normal(-0.6, 0.7, (materials, 1)) + (1 - kinship) * own + kinship * family
    reflectances = 0.02 + 0.9 * expit(logits)
    reflectances[0] = 0.9

    lamp = np.exp(rng.uniform(0, 1) * _features(rng, 1, position, per_curve))
    lamp *= np.exp(rng.choice([0, 0.06]) * rng.random() * rng.standard_normal(bands))
    return (reflectances * lamp / lamp.max()).T.astype(np.float32)
