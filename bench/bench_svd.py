"""The mode-3 SVD at rank 8, on cubes whose singular values fall as those of real ones do.

The floor is a read of the cube for each pass over it. The Gram matrix is bound by arithmetic.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

import hsifast
from bench import svd_peers
from bench.harness import (
    BOTH,
    CUPY,
    FLOOR,
    FORWARD,
    OURS,
    Problem,
    Setup,
    Targets,
    copy_floor,
    read_floor,
)

SHAPES = [(1, 191, 256, 256), (1, 103, 340, 340), (64, 31, 48, 48), (2048, 31, 8, 8)]
METHODS: dict[str, Callable[..., Any]] = {
    OURS: hsifast.mode3_svd,
    "linalg.svd": svd_peers.linalg_svd,
    "gesvda": partial(svd_peers.linalg_svd, driver="gesvda"),
    **{f"Gram by {n}": partial(svd_peers.gram_eigh, chunk=n) for n in (256, 1024, 8192)},
    "svd_lowrank": svd_peers.svd_lowrank,
    "TensorLy": svd_peers.tensorly_svd,
    CUPY: svd_peers.cupy_svd,
}
CONTENDERS = [*METHODS, FLOOR]
RANK = 8


def _subspace_error(exact: Tensor, results: Sequence[Any]) -> float:
    """The sine of the largest angle, in the worst sample."""
    basis = torch.as_tensor(results[0]).detach().to(exact)
    return float(torch.linalg.matrix_norm(basis - exact @ (exact.mT @ basis), 2).max())


def bench_mode3_svd(setup: Setup, race: Callable[[Problem], None]) -> None:
    x, bands = setup.rand(*setup.shape), setup.shape[1]
    spectra = torch.linalg.qr(torch.randn(bands, bands)).Q * torch.arange(1, bands + 1) ** -2.0
    x.copy_(torch.einsum("ck,nkhw->nchw", spectra.to(x), x))
    matrix = x.flatten(2).double()
    exact = torch.linalg.eigh(matrix @ matrix.mT).eigenvectors[..., -RANK:]
    del matrix

    contenders = {name: partial(method, rank=RANK) for name, method in METHODS.items()}
    read, copy, target = read_floor(x), copy_floor(x), Targets(over_plain=2)
    floors = {FORWARD: [read, read], BOTH: [read, read, read, copy]}
    problem = Problem([x], [x], contenders, floors, {FORWARD: target, BOTH: target})
    problem.error, problem.approximate = partial(_subspace_error, exact), {"svd_lowrank"}
    race(problem)
