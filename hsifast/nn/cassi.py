"""A camera as a layer."""

from typing import Literal, get_args

import torch
from torch import Tensor, nn

from hsifast import ops
from hsifast.arguments import cassi as arguments
from hsifast.arguments.tensors import Scalar, check_real, check_tensor, describe, positive_count

Convention = Literal["single", "dual", "circular"]


class CASSI(nn.Module):
    """A coded-aperture snapshot camera: calling it gives the snapshot of a cube.

    With `o(c)` the offset of band `c`, along the width:

    - "single", one disperser: `y[h, w + o(c)] += mask[h, w] * x[c, h, w]`.
    - "dual", two dispersers: `y[h, w] += mask[h, w + o(c)] * x[c, h, w]`. The snapshot has the
      scene's size, and the mask is longer by `(C - 1) * |step|`.
    - "circular": as "dual", but the mask has the scene's size and wraps round. DTLP's official
      code uses this with `step=1, dim=-2`.

    Args:
        mask: (H, W). A single disperser also takes (C, H, W) and (N, C or 1, H, W). It is copied.
        bands: The number of bands, C.
        step, dim: As for `hsifast.cassi_forward`.
        response: The sensor's response to each band, (C,). It multiplies the mask.
        learnable: Makes the mask a parameter, with no constraint on its values.

    >>> camera = CASSI(torch.rand(64, 64), bands=28)
    >>> y = camera(torch.rand(2, 28, 64, 64))
    >>> y.shape, camera.adjoint(y).shape
    (torch.Size([2, 64, 118]), torch.Size([2, 28, 64, 64]))
    """

    mask: Tensor
    response: Tensor | None

    def __init__(
        self,
        mask: Tensor,
        bands: int,
        *,
        step: int = 2,
        dim: int = -1,
        response: Tensor | None = None,
        learnable: bool = False,
        convention: Convention = "single",
    ) -> None:
        super().__init__()
        self.step, self.dim = arguments.dispersion(step, dim)
        self.bands = positive_count("bands", bands)
        self.convention = convention
        self._check(mask, response)

        dtype = mask.dtype if mask.is_floating_point() else torch.get_default_dtype()
        mask = mask.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)
        if learnable:
            self.mask = nn.Parameter(mask)
        else:
            self.register_buffer("mask", mask)
        self.register_buffer(
            "response", None if response is None else response.detach().to(mask, copy=True)
        )

    def _check(self, mask: Tensor, response: Tensor | None) -> None:
        if self.convention not in get_args(Convention):
            raise ValueError(
                f"convention must be one of {get_args(Convention)}, not {self.convention!r}"
            )
        check_real("mask", mask)
        per_band = self.convention == "single" and mask.ndim in (3, 4)
        if mask.ndim != 2 and not (per_band and mask.shape[-3] in (1, self.bands)):
            others = f", ({self.bands}, H, W) or (N, {self.bands} or 1, H, W)"
            raise ValueError(
                f"{describe('mask', mask)} must be (H, W)"
                f"{others if self.convention == 'single' else ''} for a {self.convention} camera"
            )
        if self.convention == "dual":
            arguments.check_long_enough("mask", mask, self.bands, self.step, self.dim)
        if response is not None:
            check_tensor("response", response)
            if response.shape != (self.bands,):
                raise ValueError(
                    f"{describe('response', response)} must have shape ({self.bands},)"
                )

    @property
    def snapshot_step(self) -> int:
        """The step by which bands shift on the sensor. A second disperser undoes the first."""
        return self.step if self.convention == "single" else 0

    def coding(self) -> Tensor:
        """The mask that, with `snapshot_step`, makes the plain operators this camera."""
        mask = self.mask if self.convention == "single" else self._windows()
        if self.response is None:
            return mask
        gains = self.response[:, None, None]
        # The adjoint gives the same product, and maps a large result's memory far sooner.
        return (
            ops.cassi_adjoint(mask, gains, bands=self.bands, step=0)
            if mask.ndim == 2
            else mask * gains
        )

    def _windows(self) -> Tensor:
        """Each band's window of the mask, (C, H, W): a view unless the step is negative."""
        mask, spread = self.mask, arguments.spread(self.bands, self.step)
        if spread == 0:
            return mask
        if self.convention == "circular":
            length = mask.shape[self.dim]
            rest = mask.narrow(self.dim, 0, spread % length)
            mask = torch.cat([*[mask] * (1 + spread // length), rest], self.dim)
        windows = mask.unfold(self.dim, mask.shape[self.dim] - spread, abs(self.step))
        windows = windows.transpose(0, 1) if self.dim == -1 else windows.transpose(1, 2)
        return windows.flip(0) if self.step < 0 else windows

    def _coding_for(self, x: Tensor) -> Tensor:
        check_tensor("x", x)
        if x.ndim >= 3 and x.shape[-3] != self.bands:
            raise ValueError(f"{describe('x', x)} must have the camera's {self.bands} bands")
        return self.coding()

    def forward(self, x: Tensor) -> Tensor:
        """See `hsifast.cassi_forward`."""
        return ops.cassi_forward(x, self._coding_for(x), step=self.snapshot_step, dim=self.dim)

    def adjoint(self, y: Tensor) -> Tensor:
        """See `hsifast.cassi_adjoint`."""
        step = self.snapshot_step
        return ops.cassi_adjoint(y, self.coding(), bands=self.bands, step=step, dim=self.dim)

    def project(
        self,
        x: Tensor,
        y: Tensor,
        *,
        mu: Scalar = 0.0,
        rho: Scalar = 1.0,
        norm: Tensor | None = None,
    ) -> Tensor:
        """See `hsifast.cassi_project`."""
        mask, step = self._coding_for(x), self.snapshot_step
        return ops.cassi_project(x, y, mask, mu=mu, rho=rho, norm=norm, step=step, dim=self.dim)

    def hqs_step(self, x: Tensor, s: Tensor, y: Tensor, *, eps: Scalar, tau: Scalar) -> Tensor:
        """See `hsifast.cassi_hqs_step`."""
        mask, step = self._coding_for(x), self.snapshot_step
        return ops.cassi_hqs_step(x, s, y, mask, eps=eps, tau=tau, step=step, dim=self.dim)

    def extra_repr(self) -> str:
        return (
            f"mask={tuple(self.mask.shape)}, bands={self.bands}, step={self.step}, "
            f"dim={self.dim}, convention={self.convention!r}"
        )
