"""Finds a snapshot and its mask among the arrays in their files."""

from argparse import Namespace
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hsifast import ops
from hsifast.arguments.cassi import grown, spread
from hsifast.io.cube import size_text
from hsifast.io.reading import read_arrays


@dataclass
class Capture:
    snapshot: Tensor  # (H', W')
    mask: Tensor  # (H, W) or (C, H, W)
    bands: int
    origin: str
    sources: list[Path]


def read_capture(options: Namespace) -> Capture:
    """The one pair of arrays whose sizes fit the camera."""
    snapshots, snapshot_files = _candidates(options.input, options.variable, "snapshot", ranks=(2,))
    masks, mask_files = _candidates(options.mask, options.mask_variable, "mask", ranks=(2, 3))
    one_file = options.input.samefile(options.mask)
    captures = [
        Capture(
            y,
            fitted,
            bands,
            f"snapshot {y_name} with mask {mask_name}{layout}",
            snapshot_files + mask_files,
        )
        for (y_name, y), (mask_name, mask) in product(snapshots.items(), masks.items())
        if not (one_file and y_name == mask_name)
        for layout, arranged in _band_orders(mask).items()
        for fitted, bands in _fits(y, arranged, options.bands, options.step, options.dim)
    ]
    if len(captures) > 1:
        raise ValueError(
            f"several arrays fit the camera: {'; '.join(capture.origin for capture in captures)}. "
            "Choose with --variable, --mask-variable or --bands"
        )
    if not captures:
        along = "width" if options.dim == -1 else "height"
        raise ValueError(
            f"no snapshot in {options.input} ({', '.join(snapshots)}) fits a mask in "
            f"{options.mask} ({', '.join(masks)}): its {along} must exceed the mask's by "
            f"{abs(options.step)} x ({options.bands or 'bands'} - 1), and its other side must be "
            "equal. See --step, --dim and --bands"
        )
    return captures[0]


def read_mask(options: Namespace, cube_shape: torch.Size) -> tuple[Tensor, list[Path]]:
    """The one mask that fits a cube, and its files."""
    masks, files = _candidates(options.mask, options.mask_variable, "mask", ranks=(2, 3))
    bands, step, dim = cube_shape[0], options.step, options.dim
    y = torch.empty(grown(cube_shape, spread(bands, step), dim), device="meta")
    fitting = {
        name + layout: fitted
        for name, mask in masks.items()
        for layout, arranged in _band_orders(mask).items()
        for fitted, _ in _fits(y, arranged, bands, step, dim)
    }
    if len(fitting) > 1:
        raise ValueError(f"several masks fit: {', '.join(fitting)}. Choose with --mask-variable")
    if not fitting:
        raise ValueError(
            f"no mask in {options.mask} ({', '.join(masks)}) fits a cube of "
            f"{size_text(cube_shape)}. See --shrink and --last-bands"
        )
    return fitting.popitem()[1], files


def _candidates(
    path: Path, wanted: str | None, role: str, ranks: tuple[int, ...]
) -> tuple[dict[str, Tensor], list[Path]]:
    arrays, files = read_arrays(path)
    labels = {name: f"'{name}' {size_text(array.shape)}" for name, array in arrays.items()}
    found = {
        labels[name]: _as_tensor(array)
        for name, array in arrays.items()
        if array.ndim in ranks and array.size and wanted in (None, name)
    }
    if not found:
        kind = " or ".join(f"{rank}-D" for rank in ranks)
        raise ValueError(
            f"{path} has no real {kind} array {f'named {wanted!r} ' if wanted else ''}to be the "
            f"{role}; it holds {', '.join(labels.values()) or 'no real arrays'}"
        )
    return found, files


def _as_tensor(array: NDArray[Any]) -> Tensor:
    # float64 holds any file's range. The order is fixed so that it cannot affect any sum.
    return torch.from_numpy(np.array(array, dtype=np.float64, order="C"))


def _band_orders(mask: Tensor) -> dict[str, Tensor]:
    if mask.ndim == 2:
        return {"": mask}
    return {" (bands first)": mask, " (bands last)": mask.permute(2, 0, 1)}


def _fits(
    y: Tensor, mask: Tensor, bands: int | None, step: int, dim: int
) -> list[tuple[Tensor, int]]:
    """The mask and the band count that explain the snapshot's size, if any do."""
    excess = y.shape[dim] - mask.shape[dim]
    if mask.ndim == 3:
        count = len(mask)
        if excess == 0 and y.shape[dim] > spread(count, step):
            # Many codebases store the mask as it lands on the sensor.
            unsheared = ops.unshear(mask, step=step, dim=dim)
            mask = unsheared if ops.shear(unsheared, step=step, dim=dim).equal(mask) else mask
    elif bands is None and step == 0:
        raise ValueError("with --step 0 and a 2-D mask, pass --bands")
    else:
        # A single band is far more likely to be the wrong file, so it has to be asked for.
        count = max(2, excess // abs(step) + 1) if bands is None else bands
    fits = bands in (None, count) and y.shape == grown(mask.shape, spread(count, step), dim)
    return [(mask, count)] if fits else []
