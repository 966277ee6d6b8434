"""From a snapshot to a cube, in the snapshot's units."""

import warnings
from collections.abc import Callable, Iterable
from itertools import islice

import torch
from torch import Tensor

from hsifast import ops
from hsifast.arguments import cassi as arguments
from hsifast.arguments.tensors import check_broadcast, check_leading, check_real, describe, unbatch
from hsifast.arrays import takes_arrays
from hsifast.models import DTLP, low_rank_tv, weights
from hsifast.models.dtlp import brightness
from hsifast.nn import CASSI

_MOST_NEGATIVE, _MOST_SECOND_PATTERN = 0.2, 0.1


class CameraWarning(UserWarning):
    """The shipped weights do not fit a camera, so the default method was low-rank TV."""


@takes_arrays
def reconstruct(
    y: Tensor,
    mask: Tensor,
    *,
    bands: int | None = None,
    step: int = 2,
    dim: int = -1,
    method: str | None = None,
    model: DTLP | None = None,
    progress: Callable[[range], Iterable[int]] = iter,
) -> Tensor:
    """Recovers the non-negative cube `x` from `y = cassi_forward(x, mask) + noise + dark level`.

    There is nothing to tune: the scale, the noise and a constant dark level are estimated from the
    snapshot. The result has no gradient.

    Args:
        y: A snapshot, (H', W') or (N, H', W'), in any real dtype.
        mask, bands, step, dim: As for `cassi_adjoint`. The mask may have any real dtype.
        method: "dtlp", or "tv" for low-rank total variation. The default is "dtlp", and with a
            warning "tv" where the shipped weights do not fit: they are for 28 bands and step 2.
        model: In place of the shipped weights. It must be on the device of `y`.
        progress: Wraps the range of low-rank TV's steps, as `tqdm.tqdm` does.

    Returns:
        (C, H, W) or (N, C, H, W), on the device of `y`. It is float64 if `y` is, and else float32.

    >>> scene, mask = torch.full((8, 32, 32), 100.0), torch.rand(32, 32).round()
    >>> cube = reconstruct(hsifast.cassi_forward(scene, mask), mask, method="tv")
    >>> cube.shape, round(cube.mean().item())
    (torch.Size([8, 32, 32]), 100)
    """
    if method not in (None, "tv", "dtlp"):
        raise ValueError(f"method must be 'dtlp' or 'tv', not {method!r}")
    y, mask = _finite_floats("y", y), _finite_floats("mask", mask)
    step, dim = arguments.dispersion(step, dim)
    batched = check_leading("y", y, "HW")
    bands = arguments.band_count(y, mask, bands, step, dim)
    check_broadcast("mask", mask, arguments.cube_shape(y.shape, bands, step, dim), "y", y)
    if mask.numel() and not mask.any():
        raise ValueError(f"{describe('mask', mask)} lets no light through")
    model = _fitting_model(method, model, mask, bands, step)

    snapshots = y if batched else y[None]
    cubes = y.new_empty(arguments.cube_shape(snapshots.shape, bands, step, dim))
    masks = mask.expand(len(cubes), mask.shape[-3] if mask.ndim > 2 else 1, *cubes.shape[2:])
    steps_each = low_rank_tv.STEPS if model is None or model.warm else 0
    ticks = iter(progress(range(len(cubes) * steps_each)) if steps_each else ())
    with torch.autocast(y.device.type, enabled=False), torch.no_grad():
        for cube, snapshot, coding in zip(cubes, snapshots, masks, strict=True):
            # The solvers work in float32, on values of about 1.
            y_peak, mask_peak = float(snapshot.abs().max()) or 1.0, float(coding.abs().max())
            if mask_peak == 0:
                raise ValueError(f"{describe('mask', mask)} lets no light through")
            if not snapshot.any():
                cube.zero_()
                continue
            scaled = (snapshot / y_peak).float(), (coding / mask_peak).float()
            steps = (tick % steps_each for tick in islice(ticks, steps_each))
            cube.copy_(_solve(*scaled, bands, step, dim, model, steps))
            cube *= y_peak / mask_peak
    for _ in ticks:  # lets a progress bar finish
        pass
    return unbatch(cubes, batched)


def _fitting_model(
    method: str | None, model: DTLP | None, mask: Tensor, bands: int, step: int
) -> DTLP | None:
    if method == "tv":
        if model is not None:
            raise ValueError("low-rank TV takes no weights")
        return None
    chosen, asked = model or weights.shipped(DTLP, mask.device), bool(method or model)
    if chosen.bands != bands or chosen.step not in (None, abs(step)):
        trained = f"{chosen.bands} bands" + (f" and step {chosen.step}" if chosen.step else "")
        misfit = f"the DTLP weights are for {trained}, but this camera has {bands} and step {step}"
        if asked:
            raise ValueError(f"{misfit}. Use the method 'tv', or weights from `hsifast train dtlp`")
    elif asked or _is_one_aperture(mask):
        return chosen
    else:
        misfit = "the DTLP weights are for a mask that is not negative, and alike in all bands"
    warnings.warn(f"{misfit}, so the method is 'tv'", CameraWarning, stacklevel=4)
    return None


def _is_one_aperture(mask: Tensor) -> bool:
    """Each band may have its own gain. With other masks, low-rank TV alone measures better."""
    if not mask.numel() or mask.min() < -_MOST_NEGATIVE * mask.max():
        return not mask.numel()
    if mask.ndim < 3 or min(mask.shape[-3], mask.shape[-2:].numel()) < 2:
        return True
    first, second = ops.mode3_svd(mask, 2).values.unbind(-1)
    return bool((second <= _MOST_SECOND_PATTERN * first).all())


def _solve(
    y: Tensor,
    mask: Tensor,
    bands: int,
    step: int,
    dim: int,
    model: DTLP | None,
    steps: Iterable[int],
) -> Tensor:
    if model is None:
        return low_rank_tv.solve(y.contiguous(), CASSI(mask, bands, step=step, dim=dim), steps)[0]
    # Weights know one direction of dispersion: to the right.
    if dim == -2:
        return _solve(y.mT, mask.mT, bands, step, -1, model, steps).mT
    if step < 0:
        return _solve(y.flip(-1), mask.flip(-1), bands, -step, -1, model, steps).flip(-1)

    camera = CASSI(mask, bands, step=step)
    unit = brightness(y, camera)
    y = y.contiguous() / unit
    if model.warm:
        start, dark_level = low_rank_tv.solve(y, camera, steps)
        trusted = camera(start).lerp(y - dark_level, low_rank_tv.fading(y, camera))
        cube = model(trusted, camera, start)
    elif model.tile:  # whose weights know a dispersion down the height
        sheared = ops.shear(mask.expand(bands, -1, -1), step=step)
        tiles = model.tiled(
            y.mT, CASSI(sheared.mT, bands, step=0), tile=model.tile, stride=-(-model.tile // 2)
        )
        cube = ops.unshear(tiles.mT, step=step)
    else:
        cube = model(y, camera)
    return cube.clamp_(min=0).mul_(unit)


def _finite_floats(name: str, tensor: Tensor) -> Tensor:
    check_real(name, tensor)
    tensor = tensor.detach() if tensor.dtype == torch.float64 else tensor.detach().float()
    if bad := int(tensor.isfinite().logical_not().sum()):
        raise ValueError(f"{describe(name, tensor)} is NaN or infinite at {bad} of its pixels")
    return tensor
