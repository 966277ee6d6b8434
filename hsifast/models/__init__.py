"""Networks and solvers built on the operators."""

from hsifast.models.dplrtf import DPLRTF
from hsifast.models.dtlp import DTLP
from hsifast.models.dtlp_prior import DTLPPrior

__all__ = ["DPLRTF", "DTLP", "DTLPPrior"]
