"""What GDAL leaves to us of ENVI: pairing the two files, and noticing that they do not fit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from hsifast.io.cube import FileError

DATA_SUFFIXES = (".img", ".raw", ".dat", ".bsq", ".bil", ".bip", ".bin")


def _beside(path: Path, names: list[str]) -> list[Path]:
    """In the order of the names, whatever their case."""
    files = [other for other in path.parent.iterdir() if other.is_file()]
    return [file for name in names for file in files if file.name.lower() == name.lower()]


def headers(data_file: Path) -> list[Path]:
    return _beside(data_file, [f"{data_file.name}.hdr", f"{data_file.stem}.hdr"])


def pair(path: Path) -> tuple[Path, Path]:
    """The header and the data file, from either."""
    if path.suffix.lower() != ".hdr":
        return headers(path)[0], path
    found = _beside(path, [path.stem + suffix for suffix in ("", *DATA_SUFFIXES)])
    if len(found) != 1:
        names = " and ".join(file.name for file in found) or "no data file"
        raise FileError(f"{path} has {names} beside it; name the data file itself")
    return path, found[0]


@contextmanager
def tidied(header: Path, data_file: Path) -> Iterator[Path]:
    """A link to the data beside a copy of the header, since GDAL refuses a byte order mark."""
    text = header.read_text("utf-8-sig", "replace").lstrip()
    if not text.upper().startswith("ENVI"):
        raise FileError(f"{header} must be UTF-8 or ASCII text that starts with ENVI")
    with TemporaryDirectory() as folder:
        Path(folder, "cube.hdr").write_text(text, "utf-8")
        Path(folder, "cube.img").symlink_to(data_file.resolve())
        yield Path(folder, "cube.img")


def check(path: Path, dataset: Any) -> None:
    """GDAL would assume what a header lacks, and fill a cut file up with zeros."""
    fields = {key.lower(): value.strip().lower() for key, value in dataset.tags(ns="ENVI").items()}
    if "data_type" not in fields:
        raise FileError(f"{path}: the header lacks the data type")
    if dataset.count > 1 and fields.get("interleave") not in ("bsq", "bil", "bip"):
        raise FileError(f"{path}: the header's interleave must be bsq, bil or bip")
    if fields.get("file_compression", "0") != "0":
        return
    band = math.prod(dataset.shape) * np.dtype(dataset.dtypes[0]).itemsize
    needed, size = (
        int(fields.get("header_offset", 0)) + dataset.count * band,
        Path(dataset.name).stat().st_size,
    )
    if not needed <= size < needed + band:
        fault = "is cut" if size < needed else "does not fit its header"
        raise FileError(
            f"{path} {fault}: the header describes {needed} bytes, and the data has {size}"
        )
