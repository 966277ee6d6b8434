"""What several subcommands need."""

from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from tqdm import tqdm

from hsifast import preview
from hsifast.files import check_apart, replacing
from hsifast.io import Cube, read_cube
from hsifast.io.cube import NANOMETRES, Array
from hsifast.io.writing import cube_writer

_PICTURE_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}


def choose_device(name: str | None) -> torch.device:
    name = name or ("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"cannot use --device {name}: {str(error).splitlines()[0]}") from error


def progress_bar(label: str, quiet: bool = False) -> Callable[[range], Iterable[int]]:
    return lambda steps: tqdm(steps, label, unit="step", disable=quiet)


def reporter(options: Namespace) -> Callable[[str], None]:
    return (lambda line: None) if options.quiet else print


def read_input(options: Namespace) -> Cube:
    cube = read_cube(options.input, variable=options.variable, band_axis=options.band_axis)
    if span := getattr(options, "wavelengths", None):
        cube.set_wavelengths(np.linspace(span[0], span[1], len(cube.data)), "nm")
    return cube


def with_gaps(cube: Cube) -> Tensor:
    """In floating point, and NaN where there is no data."""
    values = cube.data.astype(np.result_type(cube.data, np.float32))
    if cube.nodata is not None:
        values[cube.data == cube.nodata] = np.nan
    return torch.from_numpy(values)


def nanometres(cube: Cube) -> Array | None:
    return cube.wavelengths if cube.wavelength_unit == NANOMETRES else None


@contextmanager
def picture_writer(path: Path, inputs: Sequence[Path] = ()) -> Iterator[Callable[[Array], None]]:
    """Gives a function that saves the picture. Entering fails if it could not."""
    if path.suffix.lower() not in _PICTURE_FORMATS:
        raise ValueError(f"{path} must be a .png or a .jpg file")
    check_apart([path], inputs)
    with replacing(path) as partial:
        yield lambda pixels: Image.fromarray(pixels).save(
            partial, _PICTURE_FORMATS[path.suffix.lower()]
        )


@contextmanager
def result_writer(
    options: Namespace, inputs: Sequence[Path], nbytes: int
) -> Iterator[Callable[[Cube, Array | None], None]]:
    """Gives a function that writes --output and --preview, with wavelengths for the picture.

    Enter it before the work, so that a bad path does not waste that.
    """
    inputs, lines = [*inputs, *filter(None, [options.weights])], []
    with ExitStack() as outputs:
        write_cube = outputs.enter_context(cube_writer(options.output, inputs, nbytes))
        draw = options.preview and outputs.enter_context(picture_writer(options.preview, inputs))

        def write(cube: Cube, wavelengths: Array | None) -> None:
            lines.append(f"Wrote {options.output}: {write_cube(cube)}")
            if draw:
                rgb = preview.linear_rgb(cube.data, wavelengths, cube.nodata)
                draw(preview.to_srgb(rgb, preview.white_level(rgb)))
                lines.append(f"Wrote {options.preview}: {preview.describe(wavelengths)}")

        yield write
    reporter(options)("\n".join(lines))
