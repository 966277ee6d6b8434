"""The picture of `hsifast score`."""

from pathlib import Path

import numpy as np

from hsifast import preview
from hsifast.io.cube import Array, library

_SPECTRA = {"median": 0.5, "90th percentile": 0.9, "worst": 1.0}  # pixels, by their error


def comparison(path: Path, cube: Array, truth: Array, wavelengths: Array | None) -> Array:
    """RGB pixels: both cubes, the error at each pixel, and the spectra of three pixels."""
    figure = library("matplotlib.figure", path).Figure((16, 4.2), layout="constrained")
    canvas = library("matplotlib.backends.backend_agg", path).FigureCanvasAgg(figure)
    left, right, errors, curves = figure.subplots(1, 4)
    colours = [preview.linear_rgb(x, wavelengths) for x in (truth, cube)]
    for axes, rgb, title in zip((left, right), colours, ("Truth", "Cube"), strict=True):
        axes.imshow(preview.to_srgb(rgb, preview.white_level(colours[0])))
        axes.set(title=title, xticks=[], yticks=[])

    error = np.sqrt(np.square(np.nan_to_num(cube - truth)).mean(0))
    figure.colorbar(errors.imshow(error, cmap="magma", vmin=0), shrink=0.8)
    errors.set(title="RMS error over the bands", xticks=[], yticks=[])
    positions, ranked = (
        np.arange(len(cube)) if wavelengths is None else wavelengths,
        error.argsort(None),
    )
    for colour, (label, share) in zip(("C0", "C2", "C9"), _SPECTRA.items(), strict=True):
        row, column = np.unravel_index(ranked[round(share * (len(ranked) - 1))], error.shape)
        errors.plot(column, row, "o", color=colour, fillstyle="none")
        curves.plot(positions, truth[:, row, column], color=colour, label=f"{label} error")
        curves.plot(positions, cube[:, row, column], "--", color=colour)
    curves.set(
        title="Truth (solid) and cube (dashed)", xlabel="band" if wavelengths is None else "nm"
    )
    curves.legend()
    canvas.draw()
    return np.asarray(canvas.buffer_rgba())[..., :3]
