"""Reconstruction without trained weights. docs/reconstruction.md explains the method.

The cube is `E c`: a few smooth spectra `E`, and an image of coefficients `c` for each. It minimises
the misfit to the snapshot plus the total nuclear variation of `c`.
"""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from hsifast import ops
from hsifast.arguments.cassi import cube_shape
from hsifast.nn import CASSI
from hsifast.ops.tv import tv_step_

STEPS = 300

_SPECTRUM_DECAY = 0.4  # a spectrum's scale is its eigenvalue to this power
_FIRST_WEIGHT, _LAST_WEIGHT = 0.02, 0.0001  # of the variation, for coefficients of size 1
_WEIGHT_PER_NOISE = 0.5
_LEAST_BLEND = 0.012
_GAIN = 1.2  # the step over the inverse Lipschitz bound; the iteration diverges above 4/3
_STEPS_PER_NOISE_ESTIMATE = 10


def smooth_spectra(bands: int) -> Tensor:
    """(C, K): the leading eigenvectors of exp(-|i - j| / C), with the rougher ones scaled down."""
    count = min(bands, max(10, round(1.8 * math.sqrt(bands))))
    index = torch.arange(bands, dtype=torch.float64, device="cpu")
    values, vectors = torch.linalg.eigh((-(index[:, None] - index).abs() / bands).exp())
    return (vectors * (values / values[-1]) ** _SPECTRUM_DECAY)[:, -count:].float().contiguous()


def _capped_squares(image: Tensor) -> Tensor:
    """The largest thousandth is cut down, so that a hot pixel does not speak for the image."""
    squares = image.square().flatten()
    return squares.clamp_(max=squares.topk(1 + len(squares) // 1000, sorted=False).values.min())


def _typical(values: Tensor, brightness: Tensor) -> float:
    """The RMS where the scene is bright, so that black surroundings do not count."""
    weights = _capped_squares(brightness)
    return math.sqrt(weights.dot(_capped_squares(values)) / weights.sum().clamp(min=1e-30))


def fading(y: Tensor, camera: CASSI) -> Tensor:
    """How far each pixel of a snapshot is trusted: 1, falling to almost 0 at its ends.

    Pixels that few bands reach would have their noise amplified, and in a real camera they also get
    light from beside the scene.
    """
    ones = y.new_ones(()).expand(cube_shape(y.shape, camera.bands, camera.step, camera.dim))
    reach = ops.cassi_forward(ones, step=camera.step, dim=camera.dim)
    return (reach / reach.max()).square()


class _Misfit:
    """The weighted squared error of the snapshot of `E c`, less the sensor's dark level.

    Coefficients are (1, H, K, W), so that `E` acts on them as one small product a row.
    """

    def __init__(self, y: Tensor, camera: CASSI) -> None:
        self._y, self._camera = y, camera
        spectra = smooth_spectra(camera.bands).to(y.device)
        options: dict[str, Any] = {"step": camera.step, "dim": camera.dim}
        unsigned = camera.mask.abs()
        lit = ops.cassi_adjoint(torch.ones_like(y), unsigned, bands=camera.bands, **options)
        self._spectra = spectra.expand(lit.shape[1], -1, -1)
        self._rows = torch.bmm((self._spectra @ self._spectra.mT).abs(), lit.transpose(0, 1))

        # Row sums of |A E Et At|: dividing by them bounds the gradient's Lipschitz constant by 1.
        bound = ops.cassi_forward(self._rows.transpose(0, 1), unsigned, **options)
        typical_bound = float(bound[bound > 0].square().mean().sqrt())
        self._weights = fading(y, camera) / bound.clamp(min=typical_bound / 2)
        self._shares = (self._weights / self._weights.sum()).flatten()
        self._noise_gain = float(unsigned.square().mean().sqrt() * spectra.norm()) / typical_bound
        self._predicted = self._residual = y
        self.dark_level = y.new_zeros(())

    def cube(self, coefficients: Tensor) -> Tensor:
        """(C, H, W), in memory that the next call reuses."""
        return torch.bmm(self._spectra, coefficients[0], out=self._rows).transpose(0, 1)

    def _spread(self, snapshot: Tensor) -> Tensor:
        return self._camera.adjoint(snapshot * self._weights).transpose(0, 1)

    def first_guess(self) -> Tensor:
        return torch.bmm(self._spectra.mT, self._spread(self._y))[None]

    def descend_(self, x: Tensor, probe: Tensor, length: float) -> None:
        """Moves `x` down the gradient at `probe`."""
        self._predicted = self._camera(self.cube(probe))
        self._residual = self._y - self._predicted
        self.dark_level = self._residual.flatten().dot(self._shares)
        self._residual -= self.dark_level
        x[0].baddbmm_(self._spectra.mT, self._spread(self._residual), alpha=length)

    def noise(self) -> float:
        """What the last residual adds to the coefficients in a step of length 1."""
        return self._noise_gain * _typical(self._residual, self._predicted)


def _blend(step: int) -> float:
    return max(_LEAST_BLEND, 2 / (step + 2))


def solve(y: Tensor, camera: CASSI, steps: Iterable[int]) -> tuple[Tensor, Tensor]:
    """The (C, H, W) cube behind one float32 snapshot, and the sensor's dark level.

    `steps` counts from 0 up to `STEPS`.
    """
    misfit = _Misfit(y, camera)
    x = misfit.first_guess()
    size = x.square().sum(2).sqrt()
    scale, noise = _typical(size, size.sqrt()), 0.0
    average, probe, dual = x.clone(), x.clone(), x.new_zeros(2, *x.shape[1:])

    # Tseng's acceleration: x takes long steps, and the result is its running average. With FISTA's
    # extrapolation, a single dual iteration a step makes flat regions oscillate into speckle.
    for step in steps:
        length = _GAIN / _blend(step)
        misfit.descend_(x, probe, length)
        if step % _STEPS_PER_NOISE_ESTIMATE == _STEPS_PER_NOISE_ESTIMATE - 1:
            noise = misfit.noise()
        planned = scale * _FIRST_WEIGHT * (_LAST_WEIGHT / _FIRST_WEIGHT) ** (step / (STEPS - 1))
        weight = max(planned, _WEIGHT_PER_NOISE * noise, 1e-12)
        tv_step_(x, dual, average, probe, weight * length, _blend(step), _blend(step + 1))
    return misfit.cube(average).clamp_(min=0), misfit.dark_level
