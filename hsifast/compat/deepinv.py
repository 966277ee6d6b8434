"""A CASSI camera as a deepinv `LinearPhysics`. It needs deepinv, which hsifast does not install."""

from typing import Any

import torch
from deepinv.physics import LinearPhysics
from torch import Tensor

from hsifast import nn

__all__ = ["CASSI"]


class CASSI(LinearPhysics):  # type: ignore[misc]
    """Cubes are (N, C, H, W), and snapshots (N, 1, H', W') as in deepinv.

    `A At` is diagonal, so `prox_l2` and `A_dagger` are exact, and one fused pass each.

    Args:
        mask, bands, step, dim, convention, response, learnable: As for `hsifast.nn.CASSI`.
        **kwargs: For `LinearPhysics`, such as `noise_model`.
    """

    def __init__(
        self,
        mask: Tensor,
        bands: int,
        *,
        step: int = 2,
        dim: int = -1,
        convention: nn.cassi.Convention = "single",
        response: Tensor | None = None,
        learnable: bool = False,
        **kwargs: Any,
    ) -> None:
        device = kwargs.pop("device", mask.device)
        super().__init__(**kwargs)
        self.camera = nn.CASSI(
            mask,
            bands,
            step=step,
            dim=dim,
            convention=convention,
            response=response,
            learnable=learnable,
        )
        self.to(device)

    def update_parameters(self, mask: Tensor | None = None, **kwargs: Any) -> None:
        """As everywhere in deepinv, a mask that a call is given stays for later calls."""
        if mask is not None:
            self.camera.mask = mask.to(self.camera.mask)
        super().update_parameters(**kwargs)

    def A(self, x: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        return self.camera(x).unsqueeze(-3)

    def A_adjoint(self, y: Tensor, **kwargs: Any) -> Tensor:
        self.update_parameters(**kwargs)
        return self.camera.adjoint(_snapshot(y))

    def prox_l2(
        self, z: Tensor | float | None, y: Tensor, gamma: Tensor | float, *_: Any, **kwargs: Any
    ) -> Tensor:
        """The `x` that minimises `gamma |A x - y|^2 + |x - z|^2`. Solver options are not needed."""
        self.update_parameters(mask=kwargs.get("mask"))
        if not isinstance(z, Tensor):
            z = torch.full_like(self.A_adjoint(y), z or 0)
        mu = torch.as_tensor(
            gamma, dtype=torch.float64, device=z.device if torch.is_tensor(gamma) else None
        )
        return self.camera.project(z, _snapshot(y), mu=mu.reciprocal())

    def A_dagger(self, y: Tensor, *_: Any, **kwargs: Any) -> Tensor:
        """The smallest cube that fits the snapshot best."""
        return self.prox_l2(None, y, torch.inf, **kwargs)


def _snapshot(y: Tensor) -> Tensor:
    if y.ndim < 3 or y.shape[-3] != 1:
        raise ValueError(f"y of shape {tuple(y.shape)} must be (N, 1, H, W)")
    return y.squeeze(-3)
