"""Builds the emulated extension, loads it, and reaches its controls."""

import ctypes
import importlib.util
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).parent
# Set by tools/sanitize, which also preloads the sanitizers' runtime.
SANITIZED = bool(os.environ.get("HSIFAST_SANITIZE"))
BUILD = SOURCE.parents[1] / "build" / ("emulator-sanitized" if SANITIZED else "emulator")
FORWARD, REVERSE, SHUFFLED = range(3)


class Settings(ctypes.Structure):
    _fields_ = (
        ("active", ctypes.c_int),
        ("order", ctypes.c_int),
        ("most_blocks", ctypes.c_uint),
        ("most_shared_bytes", ctypes.c_int),
    )


class Record(ctypes.Structure):
    _fields_ = (
        ("last_stream", ctypes.c_void_p),
        ("last_device", ctypes.c_int),
        ("launches", ctypes.c_int),
        ("wide_stores", ctypes.c_long),
    )


def clean_environment():
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
    return environment


@cache
def build():
    configure = ["cmake", "-GNinja", f"-S{SOURCE}", f"-B{BUILD}", f"-DSANITIZE={int(SANITIZED)}"]
    configure.append(f"-DPython_EXECUTABLE={sys.executable}")
    for command in (configure, ["cmake", "--build", BUILD]):
        subprocess.run(command, check=True, env=clean_environment())
    return BUILD


class Emulator:
    def __init__(self):
        path = build() / f"_native{importlib.machinery.EXTENSION_SUFFIXES[0]}"
        spec = importlib.util.spec_from_file_location("emulated._native", path)
        self.native = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.native)
        library = ctypes.CDLL(path)
        self.settings = Settings.in_dll(library, "emulator_settings")
        self.record = Record.in_dll(library, "emulator_record")
        self.current_device = ctypes.c_int.in_dll(library, "emulator_current_device")


load = cache(Emulator)
