"""Fast drop-in operators for hyperspectral imaging."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from hsifast import compat, io, metrics, models, nn, reference
    from hsifast.denoising import denoise
    from hsifast.ops import (
        cassi_adjoint,
        cassi_forward,
        cassi_hqs_step,
        cassi_project,
        cp_attention,
        mode3_lowrank,
        mode3_svd,
        rank1_block,
        shear,
        unshear,
    )
    from hsifast.reconstruction import reconstruct

__all__ = [
    "cassi_adjoint",
    "cassi_forward",
    "cassi_hqs_step",
    "cassi_project",
    "compat",
    "cp_attention",
    "denoise",
    "io",
    "metrics",
    "mode3_lowrank",
    "mode3_svd",
    "models",
    "nn",
    "rank1_block",
    "reconstruct",
    "reference",
    "shear",
    "unshear",
]

_SUBMODULES = {"compat", "io", "metrics", "models", "nn", "reference"}
_JOBS = {"denoise": "denoising", "reconstruct": "reconstruction"}


def __getattr__(name: str) -> object:
    # Names load on first use, so that `hsifast --help` does not wait for torch.
    if name not in __all__:
        raise AttributeError(f"module 'hsifast' has no attribute {name!r}")
    if name in _SUBMODULES:
        return import_module(f"hsifast.{name}")
    globals()[name] = getattr(import_module(f"hsifast.{_JOBS.get(name, 'ops')}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
