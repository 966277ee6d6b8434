"""Thin layers that let other code bases use the operators: `mst` and `deepinv`."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    # On first use, since deepinv is optional.
    if name not in ("mst", "deepinv"):
        raise AttributeError(f"module 'hsifast.compat' has no attribute {name!r}")
    return import_module(f"hsifast.compat.{name}")
