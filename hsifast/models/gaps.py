"""Stand-ins for missing values, so that they do not disturb the values round them."""

import torch
from scipy import ndimage
from torch import Tensor

_PREDICTORS = 8
_MOST_SAMPLES = 8192


def fill_from_other_bands_(cube: Tensor, missing: Tensor) -> None:
    """Predicts the missing values of pixels that have some bands. Bands have mean 0 and like sizes.

    The cube is contiguous, and zero where it is missing.
    """
    values, absent = cube.flatten(1), missing.flatten(1)
    partly = ~absent.all(0)
    patchy = [c for c in range(len(cube)) if not absent[c].all() and (absent[c] & partly).any()]
    # First the nearest band below, or else above, so that every predictor has a value.
    for order in (range(len(cube))[::-1], range(len(cube))) if patchy else ():
        seen, last = torch.zeros_like(partly), torch.zeros_like(values[0])
        for c in order:
            values[c] = last = last.where(absent[c] & seen, values[c])
            seen |= ~absent[c]
    for c in patchy:
        known, wanted = (~absent[c]).nonzero()[:, 0], (absent[c] & partly).nonzero()[:, 0]
        known = known[:: 1 + len(known) // _MOST_SAMPLES]
        distances = (torch.arange(len(cube), device=cube.device) - c).abs()
        others = distances.argsort(stable=True)[1 : 1 + _PREDICTORS, None]
        predictors = values[others, known].double()
        gram = predictors @ predictors.T
        gram.diagonal().add_(1e-6 * len(known))
        weights = torch.linalg.solve(gram, predictors @ values[c, known].double())
        values[c, wanted] = weights.float() @ values[others, wanted]


def mirrored_into(images: Tensor, void: Tensor | None) -> Tensor:
    """(K, H, W) with each void pixel taken from across the nearest edge, so noise stays white."""
    if void is None or not void.any():
        return images
    found = ndimage.distance_transform_edt(
        void.cpu().numpy(), return_distances=False, return_indices=True
    )
    here = void.nonzero().T
    nearest = torch.from_numpy(found).to(here)[:, here[0], here[1]]
    limits = here.new_tensor(void.shape)[:, None] - 1
    across = (2 * nearest - here).clamp(min=0).minimum(limits)
    source = nearest.where(void[across[0], across[1]], across)
    images = images.clone()
    images[:, here[0], here[1]] = images[:, source[0], source[1]]
    return images
