"""Writes files as other programs do, for the readers' tests."""

from pathlib import Path

import h5py
import numpy as np

ENVI_TYPES = {"u1": 1, "i2": 2, "i4": 3, "f4": 4, "f8": 5, "u2": 12}
INTERLEAVES = {"bsq": (0, 1, 2), "bil": (1, 0, 2), "bip": (1, 2, 0)}


def save_v73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in variables.items():
            file.create_dataset(name, data=array.T).attrs["MATLAB_class"] = np.bytes_("single")
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_envi(data_file, header, cube, interleave="bsq", extra="", offset=0, newline="\n"):
    bands, lines, samples = cube.shape
    Path(data_file).write_bytes(bytes(offset) + cube.transpose(INTERLEAVES[interleave]).tobytes())
    text = (
        f"ENVI\nsamples = {samples}\nlines = {lines}\nbands = {bands}\nheader offset = {offset}\n"
        f"data type = {ENVI_TYPES[cube.dtype.str[1:]]}\ninterleave = {interleave}\n"
        f"byte order = {int(cube.dtype.str[0] == '>')}\n{extra}"
    )
    Path(header).write_text(text, newline=newline)
