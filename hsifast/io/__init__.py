"""Reads and writes cubes. docs/files.md lists the formats."""

from hsifast.io.cube import Cube
from hsifast.io.reading import read_cube
from hsifast.io.writing import write_cube

__all__ = ["Cube", "read_cube", "write_cube"]
