"""A cube with what its file says about it, and the checks that all readers share."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

NANOMETRES = "Nanometers"  # as ENVI spells it
_IN_NANOMETRES = {"nanomet": 1, "nm": 1, "micro": 1e3, "um": 1e3, "µm": 1e3, "μm": 1e3}


@dataclass
class Cube:
    data: Array  # (C, H, W), in the file's dtype
    wavelengths: Array | None = None  # (C,)
    wavelength_unit: str = NANOMETRES  # another only if the file's is not a length
    nodata: float | None = None
    crs: str | None = None  # WKT
    transform: tuple[float, ...] | None = None  # x = t0 col + t1 row + t2, y = t3 col + t4 row + t5
    # What only a raster can hold: control points, gains, band names and widths.
    raster_details: dict[str, Any] = field(default_factory=dict)
    band_axis: int | None = None  # of the stored array, in the formats that leave it open
    sources: tuple[Path, ...] = ()

    def set_wavelengths(self, values: Sequence[float] | Array, unit: str | None) -> None:
        """With no unit, fractions below 30 are micrometres, and values from 100 on nanometres."""
        found, name = np.asarray(values, np.float64), (unit or "").strip().lower()
        if found.shape != self.data.shape[:1]:
            return
        factor = next((f for start, f in _IN_NANOMETRES.items() if name.startswith(start)), None)
        if name in ("", "unknown"):
            fractional = found.max() < 30 and (found % 1).any()
            factor = 1e3 if fractional else 1 if found.min() >= 100 else None
        self.wavelengths = found if factor in (None, 1) else (found * 1e3).round(9)
        self.wavelength_unit = NANOMETRES if factor else unit or "Unknown"


class FileError(ValueError):
    """Its message is one line that names the file."""


def is_known(values: Array, nodata: float | None) -> Array:
    finite = np.isfinite(values)
    return finite if nodata is None else finite & (values != nodata)  # None would compare objects


def size_text(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def library(name: str, path: Path) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise FileError(
            f"{path} needs {name.partition('.')[0]}: install hsifast's io extra, "
            'with pip install ".[io]" in its clone'
        ) from error


def check_fits(path: Path, shape: Sequence[int], itemsize: int) -> None:
    """The system would grant the memory, and kill the process minutes later."""
    needed = math.prod(shape) * itemsize
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > memory:
        raise FileError(
            f"{path} is too large: {size_text(shape)} values need {needed / 1e9:.1f} GB, "
            f"and this machine has {memory / 1e9:.1f} GB"
        )


@contextmanager
def blaming(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except MemoryError as error:
        raise FileError(f"{path} is too large for the free memory") from error
    except Exception as error:  # a damaged file raises almost anything
        reason = " ".join(str(error.__cause__ or error).split())
        raise FileError(f"{path} is damaged, or not {kind}: {reason}") from error
