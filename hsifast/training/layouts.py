"""Generated layouts: how much of each material a pixel shows, shading included."""

from functools import cache
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, ndimage, special
from skimage import data, transform

Array = NDArray[Any]

SIDE = 320
MATERIALS = 12  # the first is white, and makes the highlights

# Those of scikit-image's bundled pictures that are in the public domain or under CC0.
_COLOUR_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket")
_GREY_PHOTOGRAPHS = ("camera", "brick", "grass", "gravel", "text")


def log_uniform(rng: Generator, low: float, high: float, size: Any = None) -> Any:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _fractal(rng: Generator, count: int, slope: float) -> Array:
    """Fields of unit variance whose amplitude falls as frequency ** -slope."""
    frequency = np.hypot(fft.fftfreq(SIDE)[:, None], fft.rfftfreq(SIDE))
    amplitude = (frequency + 1 / SIDE) ** -slope * (frequency > 0)
    white = rng.standard_normal((count, SIDE, SIDE), np.float32)
    fields = fft.irfft2(fft.rfft2(white) * amplitude.astype(np.float32))
    return fields / fields.std((1, 2), keepdims=True)


@cache
def _picture(name: str) -> Array:
    return np.atleast_3d(np.multiply(getattr(data, name)(), 1 / 255, dtype=np.float32))


def _photograph(rng: Generator, names: tuple[str, ...]) -> Array:
    """(3 or 1, SIDE, SIDE), shrunk enough to hide compression."""
    picture = transform.rescale(_picture(rng.choice(names)), rng.uniform(0.35, 0.9), channel_axis=2)
    picture = np.pad(picture, ((0, SIDE), (0, SIDE), (0, 0)), "reflect")
    top, left = (rng.integers(size - SIDE) for size in picture.shape[:2])
    crop = picture[top : top + SIDE, left : left + SIDE].transpose(2, 0, 1)
    return np.rot90(crop, int(rng.integers(4)), (1, 2)) ** rng.uniform(1.2, 2.2)


def _recoloured_photograph(rng: Generator) -> Array:
    """Pixels of like colour get like materials."""
    rgb = _photograph(rng, _COLOUR_PHOTOGRAPHS)
    brightness = rgb.mean(0)
    colours = np.concatenate([rgb / (brightness + 0.03), rng.uniform(0, 1) * brightness[None]])
    rows, columns = rng.integers(SIDE, size=(2, MATERIALS))
    distances = np.square(colours - colours[:, rows, columns].T[..., None, None]).sum(1)
    return brightness * special.softmax(-distances / log_uniform(rng, 0.03, 0.5), 0)


def _paint_leaf(rng: Generator, layout: Array, radius: float, textures: Array, warp: Array) -> None:
    centre = rng.uniform(0, SIDE, 2)
    box = tuple(slice(max(0, int(c - 1.5 * radius)), int(c + 1.5 * radius) + 2) for c in centre)
    bend = radius * rng.choice([0, 0.1])
    down = np.arange(SIDE)[box[0], None] - centre[0] + bend * warp[0][box]
    across = np.arange(SIDE)[box[1]] - centre[1] + bend * warp[1][box]
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)], p=[0.1, 0.1, 0.8])
    narrow = max(0.6, radius / rng.choice([1, rng.uniform(1, 2), log_uniform(rng, 1, 30)]))
    u = (np.cos(angle) * down + np.sin(angle) * across) / radius
    v = (np.cos(angle) * across - np.sin(angle) * down) / narrow
    if rng.random() < 0.6:
        distance = np.hypot(u, v)
        cover = np.clip((1 - distance) * narrow + 0.5, 0, 1)
    else:
        distance = np.maximum(np.abs(u), np.abs(v))
        cover = np.clip(np.minimum((1 - np.abs(u)) * radius, (1 - np.abs(v)) * narrow) + 0.5, 0, 1)

    roundness, (tilt_u, tilt_v) = rng.choice([0, rng.random()]), rng.normal(0, 0.25, 2)
    depth = np.sqrt(np.clip(1 - distance**2, 0, 1))
    shade = np.clip(1 - roundness * (1 - depth) + tilt_u * u + tilt_v * v, 0.03, 2)
    grain, pattern = (textures[i][box] for i in rng.integers(len(textures), size=2))
    shade *= cover * log_uniform(rng, 0.1, 1) * np.exp(grain * rng.choice([0, 0.4]) * rng.random())
    printed = special.expit(log_uniform(rng, 0.5, 20) * (pattern - 0.7)) * (rng.random() < 0.3)

    painted = layout[:, box[0], box[1]]
    painted *= 1 - cover
    first, second, ink = rng.integers(MATERIALS, size=3)
    share = rng.choice([1, rng.random()])
    painted[first] += shade * (1 - printed) * share
    painted[second] += shade * (1 - printed) * (1 - share)
    painted[ink] += shade * printed * rng.random()
    if rng.random() < 0.4 * roundness:
        spot = (np.square(u - tilt_u) + np.square(v - tilt_v)) / log_uniform(rng, 0.002, 0.1)
        painted[0] += cover * rng.random() * np.exp(-spot)


def _dead_leaves(rng: Generator, background: Array, coverage: float, smallest: float) -> Array:
    """Shaded and textured shapes, dropped one on another."""
    photographs = [np.log(_photograph(rng, _GREY_PHOTOGRAPHS)[0] + 0.03) for _ in range(3)]
    textures = np.concatenate(
        [[(p - p.mean()) / p.std() for p in photographs], _fractal(rng, 3, rng.uniform(0.6, 1.8))]
    )
    warp, largest = _fractal(rng, 2, 2.0), rng.uniform(1.5 * smallest, 130)
    for _ in range(1200):
        # A density of radius ** -3 makes the picture look alike at all scales.
        radius = rng.uniform(largest**-2, smallest**-2) ** -0.5
        _paint_leaf(rng, background, radius, textures, warp)
        coverage -= 2 * (radius / SIDE) ** 2
        if coverage < 0:
            break
    return background


def _terrain(rng: Generator) -> Array:
    """Land cover from above: patches with ragged borders, and texture down to the pixel."""
    fields = _fractal(rng, MATERIALS, rng.uniform(1.0, 1.9)) + rng.normal(0, 0.7, (MATERIALS, 1, 1))
    layout = special.softmax(fields * log_uniform(rng, 1, 12), 0).astype(np.float32)
    roughness = rng.uniform(0, 0.5, (MATERIALS, 1, 1)) * (rng.random((MATERIALS, 1, 1)) < 0.8)
    layout *= np.exp(roughness * _fractal(rng, MATERIALS, rng.uniform(0.5, 1.2)))
    return 0.5 * layout * np.exp(rng.uniform(0, 0.3) * _fractal(rng, 1, rng.uniform(0.8, 1.6)))


def _backdrop(rng: Generator) -> Array:
    """A dark wall or cloth."""
    layout = np.zeros((MATERIALS, SIDE, SIDE), np.float32)
    folds = np.exp(rng.uniform(0.1, 0.6) * _fractal(rng, 1, 2.2)[0])
    layout[rng.integers(MATERIALS)] = log_uniform(rng, 0.003, 0.15) * folds
    return layout


def layout(rng: Generator) -> Array:
    """(MATERIALS, SIDE, SIDE) in float32, not negative."""
    kind = rng.random()
    if kind < 0.3:
        maps = _dead_leaves(rng, _backdrop(rng), rng.uniform(0.3, 1.5), rng.uniform(10, 45))
    elif kind < 0.45:
        maps = _dead_leaves(rng, _backdrop(rng), 2.5, log_uniform(rng, 3, 15))
    elif kind < 0.6:
        maps = _dead_leaves(rng, _terrain(rng), rng.uniform(0, 0.3), log_uniform(rng, 2, 10))
    elif kind < 0.8:
        maps = _recoloured_photograph(rng)
    else:  # cut out, and set before a dark wall
        outline = _fractal(rng, 1, rng.uniform(2, 2.8)) + rng.uniform(-0.3, 0.6)
        cover = np.clip(40 * outline, 0, 1)
        maps = cover * _recoloured_photograph(rng) + (1 - cover) * _backdrop(rng)
        maps = _dead_leaves(rng, maps, rng.uniform(0, 0.4), rng.uniform(8, 30))
    lighting = np.exp(rng.uniform(0, 0.5) * _fractal(rng, 1, 2.5))
    focus = rng.uniform(0.2, 0.9)
    return ndimage.gaussian_filter((maps * lighting).astype(np.float32), (0, focus, focus))
