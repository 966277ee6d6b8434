"""`hsifast denoise`."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hsifast.cli.common import (
    choose_device,
    nanometres,
    progress_bar,
    read_input,
    reporter,
    result_writer,
)
from hsifast.denoising import denoise
from hsifast.models import DPLRTF


def run(options: Namespace) -> None:
    device, cube = choose_device(options.device), read_input(options)
    nodata = cube.nodata if options.nodata is None else options.nodata
    dtype = np.dtype(np.float64 if cube.data.dtype == np.float64 else np.float32)
    with result_writer(options, cube.sources, cube.data.size * dtype.itemsize) as write:
        reporter(options)("Read {}: {} bands of {}x{}".format(options.input, *cube.data.shape))
        found = solve(
            torch.from_numpy(cube.data).to(device), options, sigma=options.sigma, nodata=nodata
        )
        stored = None if nodata is None else float(dtype.type(nodata))
        write(replace(cube, data=found.cpu().numpy(), nodata=stored), nanometres(cube))


def solve(x: Tensor, options: Namespace, **known: Any) -> Tensor:
    return denoise(
        x,
        rank=options.rank,
        pipeline=options.pipeline,
        model=options.weights and DPLRTF.load(options.weights).to(x.device),
        progress=progress_bar("denoising", options.quiet),
        **known,
    )
