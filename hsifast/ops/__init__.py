"""The native operators. Importing this package registers them as `torch.ops.hsifast`."""

from hsifast.ops.cassi import cassi_adjoint, cassi_forward
from hsifast.ops.cassi_steps import cassi_hqs_step, cassi_project
from hsifast.ops.cp import cp_attention, rank1_block
from hsifast.ops.shearing import shear, unshear
from hsifast.ops.svd import mode3_lowrank, mode3_svd

__all__ = [
    "cassi_adjoint",
    "cassi_forward",
    "cassi_hqs_step",
    "cassi_project",
    "cp_attention",
    "mode3_lowrank",
    "mode3_svd",
    "rank1_block",
    "shear",
    "unshear",
]
