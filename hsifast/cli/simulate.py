"""`hsifast simulate`."""

from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hsifast import ops, simulation
from hsifast.cli import denoise, reconstruct
from hsifast.cli.capture import read_mask
from hsifast.cli.common import choose_device, read_input, reporter, with_gaps
from hsifast.cli.score import print_scores
from hsifast.io import Cube
from hsifast.io.writing import cube_writer


def run(options: Namespace) -> None:
    if not (options.output or options.score):
        raise ValueError("pass -o to keep the result, or --score to restore and score it")
    if options.output and options.truth and options.output.resolve() == options.truth.resolve():
        raise ValueError(f"{options.output} cannot be both the result and the truth")
    device, clean = choose_device(options.device), _prepared(read_input(options), options)
    truth, inputs = torch.from_numpy(clean.data), [*clean.sources, *filter(None, [options.weights])]
    if options.kind == "snapshot":
        mask, mask_files = read_mask(options, truth.shape)
        inputs += mask_files
        y = ops.cassi_forward(
            truth.nan_to_num(), mask.to(truth), step=options.step, dim=options.dim
        )
        result = Cube(simulation.noisy(y[None], sigma=options.sigma, seed=options.seed).numpy())
    else:
        noisy = simulation.noisy(
            truth, sigma=options.sigma, stripes=options.case == 2, seed=options.seed
        )
        result = replace(clean, data=noisy.numpy())

    with ExitStack() as outputs:
        wanted = [
            (path, cube)
            for path, cube in ((options.output, result), (options.truth, clean))
            if path
        ]
        writers = [
            outputs.enter_context(cube_writer(path, inputs, cube.data.nbytes))
            for path, cube in wanted
        ]
        lines = [
            f"Wrote {path}: {write(cube)}"
            for write, (path, cube) in zip(writers, wanted, strict=True)
        ]
    for line in lines:
        reporter(options)(line)
    if options.score:
        measured = torch.from_numpy(result.data).to(device)
        if options.kind == "snapshot":
            restored = reconstruct.solve(measured[0], mask, len(truth), options)
        else:
            restored = denoise.solve(measured, options)
        print_scores(restored.cpu(), truth, None)


def _scaled(cube: Cube, values: Tensor, options: Namespace) -> Tensor:
    if options.scale == "bands" or (options.scale is None and options.kind == "noise"):
        return simulation.unit_bands(values)
    whole_numbers = cube.data.dtype.kind in "ui"
    return values / (options.scale or (np.iinfo(cube.data.dtype).max if whole_numbers else 1))


def _prepared(cube: Cube, options: Namespace) -> Cube:
    (bands, *size), shrink = cube.data.shape, options.shrink
    if (options.last_bands or 0) > bands or shrink > min(size):
        raise ValueError(
            f"{options.input} has {bands} bands of {size[0]}x{size[1]}: "
            "too few for --last-bands or --shrink"
        )
    kept = slice(bands - (options.last_bands or bands), None)
    values = torch.nn.functional.avg_pool2d(with_gaps(cube)[kept], shrink)
    return replace(
        cube,
        data=_scaled(cube, values, options).float().numpy(),
        wavelengths=None if cube.wavelengths is None else cube.wavelengths[kept],
        nodata=None if cube.nodata is None else np.nan,
        transform=cube.transform
        and tuple(t * (1 if i % 3 == 2 else shrink) for i, t in enumerate(cube.transform)),
        raster_details={},
    )
