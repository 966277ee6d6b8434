"""`hsifast score`."""

from argparse import Namespace
from contextlib import nullcontext

from torch import Tensor

from hsifast import metrics
from hsifast.cli.common import nanometres, picture_writer, read_input, with_gaps
from hsifast.cli.comparison import comparison
from hsifast.io import read_cube
from hsifast.io.cube import FileError, size_text


def run(options: Namespace) -> None:
    cube = read_input(options)
    try:
        truth = read_cube(
            options.truth, variable=options.truth_variable, band_axis=options.truth_band_axis
        )
    except FileError as error:
        message = str(error).replace(" --variable", " --truth-variable")
        raise FileError(message.replace(" --band-axis", " --truth-band-axis")) from error
    if cube.data.shape != truth.data.shape:
        raise ValueError(
            f"{options.input} is {size_text(cube.data.shape)}, but {options.truth} is "
            f"{size_text(truth.data.shape)} (bands x height x width)"
        )
    found, right, inputs = with_gaps(cube), with_gaps(truth), cube.sources + truth.sources
    with picture_writer(options.picture, inputs) if options.picture else nullcontext() as draw:
        if draw:
            known = (nm for nm in map(nanometres, (cube, truth)) if nm is not None)
            draw(comparison(options.picture, found.numpy(), right.numpy(), next(known, None)))
        print_scores(found, right, options.peak)


def print_scores(cube: Tensor, truth: Tensor, peak: float | None) -> None:
    if peak is None:
        largest = float(truth.nan_to_num().abs().max())
        peak = 1 if largest == 0 or 0.1 <= largest <= 1 else largest
    print(f"PSNR   {metrics.psnr(cube, truth, peak=peak):8.2f} dB, mean over bands, peak {peak:g}")
    if min(truth.shape[1:]) >= metrics.SSIM_WINDOW:
        print(f"SSIM   {metrics.ssim(cube, truth, peak=peak):8.4f}, mean over bands, peak {peak:g}")
    print(f"SAM    {metrics.sam(cube, truth):8.2f} degrees, mean over pixels")
    print(f"ERGAS  {metrics.ergas(cube, truth):8.2f}, resolution ratio 1")
