"""DTLP's phases where they refine another method's cube, as the shipped weights do.

What is still wrong then lies at a few edges. So the data step gives a ray's misfit to the pixels
that are in doubt, and not to all alike.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hsifast import ops
from hsifast.models.dtlp_prior import DTLPPrior
from hsifast.nn import CASSI

# About the sizes of a data step's correction, and of a noisy snapshot's misfit.
_CORRECTION_UNIT, _MISFIT_UNIT = 0.03, 0.05
_MISFIT_WINDOW = 9


class RefiningPrior(DTLPPrior):
    """It also sees the last data step's correction and its own last features, and gives a doubt."""

    def __init__(self, bands: int, *, recalls: bool, features: int, **options: Any) -> None:
        super().__init__(bands, features=features, inputs=2 * bands, **options)
        # A first phase has nothing to recall, and DistributedDataParallel allows no idle weight.
        self.recall = nn.Conv2d(features, features, 1) if recalls else nn.Identity()
        self.doubt = nn.Conv2d(features, 1, 3, padding=1)
        with torch.no_grad():
            for weight in self.recall.parameters():
                weight.mul_(0.3 if weight.ndim > 1 else 1)
            for weight in self.doubt.parameters():
                weight.zero_()

    def refine(self, x: Tensor, correction: Tensor, memory: Tensor | None) -> tuple[Tensor, ...]:
        """The estimate, a factor for each pixel's doubt, and the features to remember."""
        seen = torch.cat([x, correction / _CORRECTION_UNIT], 1)
        shallow = self.head(seen.contiguous(memory_format=torch.channels_last))
        deep = self.deepen(shallow if memory is None else shallow + self.recall(memory))
        return self.estimate(x, deep), (3 * self.doubt(deep).tanh()).exp(), deep


def _first_doubt(x: Tensor) -> Tensor:
    """(N, 1, H, W), about 1: more at edges and where it is bright."""
    rough = (x - functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False)).square().mean(1, True)
    return 100 * functional.avg_pool2d(rough, 3, 1, 1).sqrt() + 2 * x.mean(1, True).abs() + 0.05


def refine(
    priors: Sequence[nn.Module],
    tau: Tensor,
    distrust: Tensor,
    y: Tensor,
    cassi: CASSI,
    start: Tensor,
) -> Tensor:
    """One phase for each `tau`. `distrust` weighs the snapshot's noise, and has one more value."""
    s = start.contiguous(memory_format=torch.channels_last)
    misfit = ((y - cassi(s)) / _MISFIT_UNIT).square()
    noise = functional.avg_pool2d(misfit, _MISFIT_WINDOW, 1, _MISFIT_WINDOW // 2)
    first_doubt, squares = _first_doubt(s.detach()), cassi.coding().square()

    def correction(s: Tensor, doubt: Tensor, phase: int) -> Tensor:
        """A Kalman update, for errors of variance `doubt`."""
        norm = ops.cassi_forward(
            doubt.expand_as(s), squares, step=cassi.snapshot_step, dim=cassi.dim
        )
        norm = norm + 0.2 * tau[phase].abs() + (4 * distrust[phase]).exp() * noise + 1e-3
        return doubt * cassi.adjoint((y - cassi(s)) / norm)

    change, memory = correction(s, first_doubt, -1), None
    for phase in range(len(tau)):
        prior = priors[phase % len(priors)]
        assert isinstance(prior, RefiningPrior)
        s, factor, memory = prior.refine(s + change, change, memory)
        change = correction(s, first_doubt * factor, phase)
    return s + change
