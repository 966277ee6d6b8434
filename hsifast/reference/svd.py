"""The mode-3 truncated SVD, from `torch.linalg.svd` in float64.

torch's own derivative is NaN or wrong at ties, even between discarded values. Here derivatives come
from turning the singular vectors until they fit a Gram matrix that has moved by zero. Each turn
makes one more order exact.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from hsifast.arguments import svd as arguments
from hsifast.arguments.svd import Mode3SVD
from hsifast.arguments.tensors import accumulator, unbatch

_EXACT_ORDERS = 3


def mode3_svd(x: Tensor, rank: int) -> Mode3SVD:
    """The reference for `hsifast.mode3_svd`."""
    batched, call = arguments.mode3(x, rank)
    return arguments.named(batched, *factors(*call))


def mode3_lowrank(x: Tensor, rank: int) -> Tensor:
    """The reference for `hsifast.mode3_lowrank`."""
    batched, call = arguments.mode3(x, rank)
    return unbatch(lowrank(*call), batched)


def factors(x: Tensor, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    matrix = _unfolded(x)
    basis, values = _leading(matrix, rank, accumulator(x.dtype), turn_within=True)
    coeffs = (basis.mT @ matrix).unflatten(2, x.shape[2:])
    return basis.to(x), values.to(x.device, accumulator(x.dtype)), coeffs.to(x)


def lowrank(x: Tensor, rank: int) -> Tensor:
    matrix = _unfolded(x)
    basis, _ = _leading(matrix, rank, accumulator(x.dtype), turn_within=False)
    return (basis @ (basis.mT @ matrix)).reshape(x.shape).to(x)


def _unfolded(x: Tensor) -> Tensor:
    return (x.cpu() if x.is_mps else x).flatten(2).double()  # MPS has no float64


def _leading(
    matrix: Tensor, rank: int, dtype: torch.dtype, *, turn_within: bool
) -> tuple[Tensor, Tensor]:
    bands, pixels = matrix.shape[1:]
    finite = matrix.isfinite().all(2, keepdim=True).all(1, keepdim=True)
    fixed = matrix.detach().where(finite, 0)
    _, values, rows = torch.linalg.svd(fixed.mT, full_matrices=pixels < bands)
    values = pad(values, (0, bands - values.shape[1]))
    vectors = (rows * rows.gather(2, rows.abs().argmax(2, keepdim=True)).sign()).mT

    unit = values[:, :1].where(values[:, :1] > 0, 1)
    squares, floor = (values / unit) ** 2, max(bands, pixels**0.5) * torch.finfo(torch.float64).eps
    scaled = vectors.mT @ matrix / unit[..., None]
    gram = scaled @ scaled.mT
    change = gram - gram.detach()
    gram = squares.diag_embed() + change

    inverse_gaps = _inverse_gaps(squares, rank, floor, torch.finfo(dtype).eps, turn_within)
    turned = torch.eye(bands, dtype=matrix.dtype, device=matrix.device)
    for _ in range(_EXACT_ORDERS):
        turn = inverse_gaps * (turned.mT @ gram @ turned)
        turn = (turn - turn.mT) / 2  # or a small gap would blow rounding up into a stretch
        turned = turned + turned @ (turn + turn @ turn / 2)
    # Zero in every exact order, and infinite in the next, which would otherwise be silently wrong.
    turned = turned + change.sum((1, 2), keepdim=True) ** (_EXACT_ORDERS + 0.5)

    live = squares > floor
    moved = (turned * (gram @ turned)).sum(1)
    growth = (moved.where(live, 1) / squares.where(live, 1)).sqrt()
    values = (values * growth).where(finite[:, 0], torch.nan)
    return (vectors @ turned)[..., :rank].where(finite, torch.nan), values[:, :rank]


def _inverse_gaps(
    squares: Tensor, rank: int, floor: float, eps: float, turn_within: bool
) -> Tensor:
    """1 / (l_j - l_i) for the pairs of vectors that turn into each other, and else 0."""
    gaps = squares[:, None] - squares[..., None]
    apart = gaps.abs() > floor + eps * (squares[:, None].sqrt() + squares[..., None].sqrt()) ** 2
    kept = torch.arange(squares.shape[1], device=squares.device) < rank
    # A vector that ties with the first discarded one has no derivative across the cut.
    free = kept & apart[:, rank : rank + 1].all(1) & (squares > floor)
    across = free[:, None] & ~kept[:, None]
    turning = across | across.mT | (apart & kept & kept[:, None] & turn_within)
    return turning / gaps.where(turning, 1)
