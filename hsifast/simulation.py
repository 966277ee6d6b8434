"""The field's test conditions: how a clean cube is prepared, and the noise that it is given."""

import torch
from torch import Tensor

_STRIPE_SIZE = 0.25
_LEAST_STRIPED, _MOST_STRIPED = 0.05, 0.15


def unit_bands(cube: Tensor) -> Tensor:
    """Each band of a (C, H, W) cube scaled to [0, 1]. NaNs stay, and a constant band is 0."""
    low = cube.nan_to_num(torch.inf).amin((1, 2), keepdim=True)
    reach = cube.nan_to_num(-torch.inf).amax((1, 2), keepdim=True) - low
    return (cube - low) / reach.where(reach > 0, 1)


def noisy(cube: Tensor, *, sigma: float = 0.1, stripes: bool = False, seed: int = 0) -> Tensor:
    """A (C, H, W) cube in [0, 1] plus Gaussian noise. Nothing is clipped.

    With `stripes`, 5 to 15% of each band's columns also get an offset from U(-0.25, 0.25).
    """
    generator = torch.Generator().manual_seed(seed)
    noise = sigma * torch.randn(cube.shape, generator=generator)
    if stripes:
        bands, _, width = cube.shape
        order, offsets = torch.rand(2, bands, 1, width, generator=generator)
        shares = torch.empty(bands, 1, 1).uniform_(
            _LEAST_STRIPED, _MOST_STRIPED, generator=generator
        )
        chosen = order.argsort(2) < (shares * width).round()
        noise += chosen * (2 * offsets - 1) * _STRIPE_SIZE
    return cube + noise.to(cube)
