"""DTLP: Zhang, Wang, Zhang and Huang, "Learning Tensor Low-Rank Prior for Hyperspectral Image
Reconstruction", CVPR 2021."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from hsifast.arguments.tensors import batch, check_leading, positive_count, unbatch
from hsifast.models import dtlp_official, tiles
from hsifast.models.dtlp_prior import DTLPPrior
from hsifast.models.dtlp_refinement import RefiningPrior, refine
from hsifast.models.weights import Storable
from hsifast.nn import CASSI

DataStep = Literal["hqs", "projection"]


def brightness(y: Tensor, cassi: CASSI) -> float:
    """About the peak of the scene behind one snapshot. Weights are trained for a peak of 1."""
    flat = cassi.adjoint(torch.ones_like(y)).abs().sum(0).mean()
    brightest = y.abs().flatten().topk(1 + y.numel() // 1000, sorted=False).values.min()
    return 1.5 * float((brightest if brightest > 0 else y.abs().max()) / flat) or 1.0


class DTLP(Storable):
    """Reconstructs a cube from a snapshot, by alternating a learnt prior with a data step.

    Args:
        bands: Of the cubes. The model takes any image size, and any camera with these bands.
        phases, rank, features: The paper's are the defaults.
        data_step: "hqs" is the paper's Eq. 13, a gradient step. "projection" solves its Eq. 12
            exactly, and has no `eps`.
        residual: The prior predicts a correction to its input.
        shared: All phases have one prior.
        momentum: A phase's input runs ahead, by a learnt share of the last phase's change.
        levels: The prior also works at this many halvings of the resolution.
        warm: It refines another method's cube, with a projection that is weighted by doubt.
        step: Of the camera that the weights are for, which `hsifast.reconstruct` checks.
        tile: The weights learnt from tiles of this size, cut from the cube as it lands on the
            sensor, as in the paper. `hsifast.reconstruct` then runs them on such tiles.

    >>> camera = hsifast.nn.CASSI(torch.rand(16, 24), bands=8)
    >>> DTLP(8, phases=2)(camera(torch.rand(3, 8, 16, 24)), camera).shape
    torch.Size([3, 8, 16, 24])
    """

    holds = "DTLP weights"

    def __init__(
        self,
        bands: int,
        *,
        phases: int = 11,
        rank: int = 4,
        features: int = 64,
        data_step: DataStep = "hqs",
        residual: bool = False,
        shared: bool = False,
        momentum: bool = False,
        levels: int = 0,
        warm: bool = False,
        step: int | None = None,
        tile: int | None = None,
    ) -> None:
        super().__init__()
        if data_step not in get_args(DataStep):
            raise ValueError(f"data_step must be one of {get_args(DataStep)}, not {data_step!r}")
        if levels < 0:
            raise ValueError(f"levels must be at least 0, not {levels}")
        if warm and (momentum or tile or data_step != "projection"):
            raise ValueError("a warm model needs data_step='projection', and no momentum or tile")
        self.bands, phases = bands, positive_count("phases", phases)
        self.warm, self.step = warm, step
        prior: dict[str, Any] = {"rank": rank, "features": features, "residual": residual}
        prior["levels"] = levels
        self.config = {"bands": bands, "phases": phases, "data_step": data_step, **prior}
        self.config |= {"shared": shared, "momentum": momentum, "warm": warm, "step": step}
        self.config["tile"] = self.tile = tile
        self.priors = nn.ModuleList(
            RefiningPrior(bands, recalls=i > 0 or (shared and phases > 1), **prior)
            if warm
            else DTLPPrior(bands, **prior)
            for i in range(1 if shared else phases)
        )
        self.eps = nn.Parameter(torch.full((phases,), 0.04)) if data_step == "hqs" else None
        self.tau = nn.Parameter(torch.full((phases,), 0.8))
        self.lead = nn.Parameter(torch.zeros(phases)) if momentum else None
        self.distrust = nn.Parameter(torch.zeros(phases + 1)) if warm else None

    @classmethod
    def from_official(cls, state_dict: Mapping[str, Tensor]) -> "DTLP":
        """The model in a checkpoint of the authors' code, on its device and in its dtype."""
        sizes, converted = dtlp_official.convert(state_dict)
        with torch.device("meta"):
            model = cls(**sizes._asdict(), tile=48)
        model.load_state_dict(converted, assign=True)
        return model

    def forward(self, y: Tensor, cassi: CASSI, start: Tensor | None = None) -> Tensor:
        """The cube behind the snapshot `y`, (N, H', W') or (H', W'), that `cassi` took.

        A warm model needs `start`, the cube to refine. Others begin at the adjoint without it.
        """
        batched = self._check(y, cassi)
        if self.warm and start is None:
            raise ValueError("a warm model needs a start; hsifast.reconstruct gives it one")
        y = batch(y, batched)
        x = cassi.adjoint(y) if start is None else batch(start, batched)
        if self.distrust is not None:
            return unbatch(refine(list(self.priors), self.tau, self.distrust, y, cassi, x), batched)
        before = x = x.contiguous(memory_format=torch.channels_last)
        for phase, tau in enumerate(self.tau):
            ahead = x if self.lead is None else x + self.lead[phase] * (x - before)
            before, s = x, self.priors[phase % len(self.priors)](ahead)
            if self.eps is None:
                # A negative weight could cancel the denominator.
                x = cassi.project(s, y, mu=tau.abs())
            else:
                x = cassi.hqs_step(x, s, y, eps=self.eps[phase], tau=tau)
        return unbatch(x, batched)

    @torch.no_grad()
    def tiled(self, y: Tensor, cassi: CASSI, *, tile: int = 48, stride: int = 24) -> Tensor:
        """Inference on overlapping tiles, averaged as the authors do.

        The prior pools over its whole input, so weights work best at the size they were trained on.
        The camera must leave bands unshifted on the sensor, as "circular" and "dual" ones do.
        """
        batched = self._check(y, cassi)
        return unbatch(tiles.solve_in_tiles(self, batch(y, batched), cassi, tile, stride), batched)

    def _check(self, y: Tensor, cassi: CASSI) -> bool:
        if not isinstance(cassi, CASSI):
            raise TypeError(f"cassi must be an hsifast.nn.CASSI, not {type(cassi).__name__}")
        if cassi.bands != self.bands:
            raise ValueError(f"the camera has {cassi.bands} bands, but the model has {self.bands}")
        return check_leading("y", y, "HW")
