"""Opens the formats that hold named arrays: MATLAB, NumPy and HDF5."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from hsifast.io.cube import Array, blaming, check_fits, library

# Arrays, or what has their shape and dtype and reads on demand. A struct's are `name.field`, and an
# HDF5 attribute is `dataset@name`.
Variables = dict[str, Any]


@contextmanager
def _matlab(path: Path) -> Iterator[Variables]:
    from scipy.io import matlab

    if matlab.matfile_version(str(path))[0] == 2:  # v7.3
        with _hdf5(path) as variables:
            sizes = [(value.shape, value.dtype.itemsize) for value in variables.values()]
    else:
        listed = matlab.whosmat(str(path))
        sizes = [
            (shape, np.dtype(kind).itemsize) for _, shape, kind in listed if kind in np.sctypeDict
        ]
    for size in sizes:
        check_fits(path, *size)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about MATLAB objects, which are not arrays anyway
        contents = library("pymatreader", path).read_mat(str(path))
    yield dict(_flattened(contents, ""))


def _flattened(contents: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Array]]:
    for name, value in contents.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        elif isinstance(value, (np.ndarray, np.generic, int, float, str)):
            yield prefix + name, np.asarray(value)


@contextmanager
def _npy(path: Path) -> Iterator[Variables]:
    yield {path.stem: np.lib.format.open_memmap(path, "r")}


@contextmanager
def _npz(path: Path) -> Iterator[Variables]:
    with ZipFile(path) as listing:
        check_fits(path, [sum(entry.file_size for entry in listing.infolist())], 1)
    with np.load(path, allow_pickle=False) as archive:
        variables = {}
        for name in archive.files:
            try:
                variables[name] = np.asarray(archive[name])
            except ValueError as error:
                if "allow_pickle" not in str(error):  # Python objects are never loaded
                    raise
        yield variables


@contextmanager
def _hdf5(path: Path) -> Iterator[Variables]:
    h5py, variables = library("h5py", path), {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            variables[name] = item
        variables.update({f"{name}@{key}": np.asarray(value) for key, value in item.attrs.items()})

    with h5py.File(path, "r") as file:
        visit("", file)
        file.visititems(visit)
        yield variables


_OPENERS = {
    ".mat": (_matlab, "a .mat file"),
    ".npy": (_npy, "a .npy file"),
    ".npz": (_npz, "a .npz file"),
}
_OPENERS |= dict.fromkeys([".h5", ".hdf5", ".hdf", ".he5"], (_hdf5, "an HDF5 file"))
SUFFIXES = tuple(_OPENERS)


@contextmanager
def opened(path: Path) -> Iterator[Variables]:
    opener, kind = _OPENERS[path.suffix.lower()]
    with blaming(path, kind), opener(path) as variables:
        yield variables


def sides(variable: Any) -> tuple[int, ...]:
    """The shape of a real array without its axes of length 1, and () for anything else."""
    real = variable.dtype.kind in "buif" and 0 not in variable.shape
    return tuple(side for side in variable.shape if side != 1) if real else ()


def loaded(path: Path, variable: Any) -> Array:
    check_fits(path, variable.shape, variable.dtype.itemsize)
    return np.asarray(variable[()]).squeeze()
