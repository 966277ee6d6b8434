"""Every native operator again, in plain PyTorch. These are the definitions that tests hold them to.

They take the same arguments, and run on any device.
"""

from hsifast.reference.cassi import cassi_adjoint, cassi_forward, cassi_hqs_step, cassi_project
from hsifast.reference.cp import cp_attention, rank1_block
from hsifast.reference.shearing import shear, unshear
from hsifast.reference.svd import mode3_lowrank, mode3_svd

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
