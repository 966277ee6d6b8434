"""`hsifast reconstruct`."""

import warnings
from argparse import Namespace

import numpy as np
import torch
from torch import Tensor

from hsifast import preview
from hsifast.cli.capture import read_capture
from hsifast.cli.common import choose_device, progress_bar, reporter, result_writer
from hsifast.io import Cube
from hsifast.io.cube import Array
from hsifast.models import DTLP, dtlp_official
from hsifast.reconstruction import CameraWarning, reconstruct


def run(options: Namespace) -> None:
    device, capture = choose_device(options.device), read_capture(options)
    nbytes = 4 * capture.bands * capture.mask.shape[-2:].numel()
    with result_writer(options, capture.sources, nbytes) as write:
        found = solve(capture.snapshot.to(device), capture.mask, capture.bands, options)
        cube, shown = Cube(_narrowed(found.cpu().numpy())), None
        if options.wavelengths:
            first, last = options.wavelengths
            shown = cube.wavelengths = np.linspace(first, last, capture.bands)
        elif capture.bands == len(preview.STANDARD_WAVELENGTHS):
            shown = preview.STANDARD_WAVELENGTHS
        write(cube, shown)


def solve(y: Tensor, mask: Tensor, bands: int, options: Namespace) -> Tensor:
    with warnings.catch_warnings(record=True) as notes:
        warnings.simplefilter("always", CameraWarning)
        cube = reconstruct(
            y,
            mask.to(y.device),
            bands=bands,
            step=options.step,
            dim=options.dim,
            method=options.method,
            model=_model(options, y.device),
            progress=progress_bar("reconstructing", options.quiet),
        )
    for note in notes:
        reporter(options)(f"Note: {note.message}")
    return cube


def _model(options: Namespace, device: torch.device) -> DTLP | None:
    if options.weights is None:
        return None
    if options.weights.suffix.lower() == ".safetensors":
        return DTLP.load(options.weights).to(device)
    return DTLP.from_official(dtlp_official.read(options.weights)).to(device, torch.float32)


def _narrowed(cube: Array) -> Array:
    """In float32, which the solver works in, unless the file's units lie outside its range."""
    return cube.astype(np.float32) if 1e-30 < np.abs(cube).max() < 1e38 or not cube.any() else cube
