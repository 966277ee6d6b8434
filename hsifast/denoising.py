"""From a noisy cube to a clean one, in the same units."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hsifast.arguments import svd as svd_arguments
from hsifast.arguments.tensors import check_real, describe
from hsifast.arrays import takes_arrays
from hsifast.models import DPLRTF, weights
from hsifast.models.dplrtf import Pipeline, Progress


@takes_arrays
def denoise(
    x: Tensor,
    *,
    rank: int | None = None,
    sigma: float | Sequence[float] | Tensor | None = None,
    nodata: float | None = None,
    pipeline: Pipeline = "default",
    model: DPLRTF | None = None,
    progress: Progress = iter,
) -> Tensor:
    """Removes Gaussian noise, and stripes along rows or columns, with DP-LRTF.

    There is nothing to tune. Values that are NaN, infinite or `nodata` come back as they are, and
    do not affect the others. The result has no gradient.

    Args:
        x: (C, H, W) or (N, C, H, W), of any real dtype, scale and band count.
        rank: Of the result's spectra. The default is estimated, and adds any rare spectra.
        sigma: The noise's deviation in the units of `x`, for all bands or for each.
        pipeline: "paper" runs the three steps as published.
        model: In place of the shipped weights. It must be on the device of `x`.
        progress: Wraps the range of a network's steps, as `tqdm.tqdm` does.

    Returns:
        A cube of the same shape and device. It is float64 if `x` is, and else float32.

    >>> clean = torch.linspace(1, 2, 20)[:, None, None] * torch.linspace(0, 50, 64).expand(64, 64)
    >>> bool((denoise(clean + 5 * torch.randn_like(clean)) - clean).std() < 0.7)
    True
    """
    check_real("x", x)
    # The SVD's own check, which integers would not pass.
    stand_in = torch.empty(x.shape, device="meta")
    batched, (_, checked_rank) = svd_arguments.mode3(stand_in, 1 if rank is None else rank)
    levels = None if sigma is None else _levels(sigma, x)
    model = model or weights.shipped(DPLRTF, x.device)
    cubes = [
        model(
            cube,
            rank=rank and checked_rank,
            sigma=levels,
            nodata=nodata,
            pipeline=pipeline,
            progress=progress,
        )
        for cube in (x.detach() if batched else [x.detach()])
    ]
    if len(cubes) == 1:
        return cubes[0][None] if batched else cubes[0]
    return (
        torch.stack(cubes) if cubes else x.detach().to(torch.promote_types(x.dtype, torch.float32))
    )


def _levels(sigma: float | Sequence[float] | Tensor, x: Tensor) -> Tensor:
    levels = torch.as_tensor(sigma, dtype=torch.float64, device=x.device).flatten()
    if len(levels) not in (1, x.shape[-3]) or not ((levels >= 0) & levels.isfinite()).all():
        raise ValueError(
            f"sigma must be a number of at least 0, or one for each band of {describe('x', x)}"
        )
    return levels.expand(x.shape[-3])
