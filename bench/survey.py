"""Every operator on inputs that nothing was tuned to, worst first:   python -m bench.survey

It is quick and rough, for finding gaps. The peers are the eager ones of the other benchmarks.
"""

import argparse
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import hsifast
from bench import cassi_peers, cp_peers, report, svd_peers
from bench.harness import call_times, settle_allocator, warm_up
from hsifast.ops import extension

Function = Callable[..., Any]

_SECONDS, _FEWEST_CALLS, _TURNS = 0.02, 3, 3
_OVERHEAD_ONLY = 100e-6


@dataclass(frozen=True)
class Variant:
    shape: tuple[int, int, int, int] = (2, 28, 200, 216)
    dtype: torch.dtype = torch.float32
    layout: torch.memory_format = torch.contiguous_format
    dim: int = -1
    trained_masks: bool = False
    numpy: bool = False
    threads: int = torch.get_num_threads()

    def rand(self, *shape: int) -> Tensor:
        tensor = torch.rand(shape).to(self.dtype)
        return tensor.contiguous(memory_format=self.layout) if len(shape) == 4 else tensor


VARIANTS = {
    "tiny": Variant((1, 3, 8, 8)),
    "usual": Variant(),
    "odd": Variant((1, 33, 257, 311)),
    "channels-last": Variant(layout=torch.channels_last),
    "dim=-2": Variant(dim=-2),
    "channels-last, dim=-2": Variant(layout=torch.channels_last, dim=-2),
    "float16": Variant(dtype=torch.float16),
    "bfloat16": Variant(dtype=torch.bfloat16),
    "trained masks": Variant(trained_masks=True),
    "NumPy": Variant(numpy=True),
    "one thread": Variant(threads=1),
    "ten times": Variant((2, 28, 632, 684)),
}


def _turned(function: Function, *inputs: Tensor) -> Tensor:
    return function(*(tensor.mT if tensor.ndim else tensor for tensor in inputs)).mT


def _cassi_cases(v: Variant) -> Iterator[tuple[str, Function, list[Function], list[Tensor]]]:
    x, s = v.rand(*v.shape), v.rand(*v.shape)
    mask = v.rand(*v.shape) if v.trained_masks else v.rand(*v.shape[2:])
    y, number = hsifast.cassi_forward(s, mask, dim=v.dim), torch.tensor(0.5, dtype=v.dtype)
    norm = hsifast.cassi_forward(mask.expand_as(x), mask, dim=v.dim)
    ours: dict[str, tuple[Function, list[Tensor]]] = {
        "forward": (hsifast.cassi_forward, [x, mask]),
        "adjoint": (hsifast.cassi_adjoint, [y, mask]),
        "project": (
            lambda x, y, mask, mu, norm, dim: hsifast.cassi_project(x, y, mask, mu=mu, dim=dim),
            [x, y, mask, number, norm],
        ),
        "hqs_step": (
            lambda *a, dim: hsifast.cassi_hqs_step(
                a[0], a[1], a[2], a[3], eps=a[4], tau=a[5], dim=dim
            ),
            [x, s, y, mask, number, number],
        ),
        "shear": (hsifast.shear, [x]),
        "unshear": (hsifast.unshear, [hsifast.shear(x, dim=v.dim)]),
    }
    forms = [cassi_peers.RESHAPES, *[cassi_peers.VIEWS] * (not v.trained_masks)]
    for name, (function, inputs) in ours.items():
        if not (v.trained_masks and "shear" in name):
            peers = [getattr(form, name) for form in forms]
            peers = peers if v.dim == -1 else [partial(_turned, peer) for peer in peers]
            yield name, partial(function, dim=v.dim), peers, inputs


def _other_cases(v: Variant) -> Iterator[tuple[str, Function, list[Function], list[Tensor]]]:
    x, bands = v.rand(*v.shape), v.shape[1]
    block, module = (
        [weight.detach().to(v.dtype) for weight in layer(bands).parameters()]
        for layer in (hsifast.nn.RTGB, hsifast.nn.DeepCP)
    )
    blocks: list[Function] = [cp_peers.rank1_block, cp_peers.broadcast_rank1_block]
    yield "rank1_block", hsifast.rank1_block, blocks, [x, *block]
    yield "cp_attention", hsifast.cp_attention, [cp_peers.cp_attention], [x, *module]
    rank = min(bands, 8)
    peer = partial(svd_peers.gram_eigh, rank=rank, chunk=2048)
    yield "mode3_svd", lambda x: hsifast.mode3_svd(x, rank)[2], [lambda x: peer(x)[2]], [x]


def seconds(call: Callable[[], object]) -> float:
    warm_up(call)
    times = call_times(call, lambda t: sum(t) >= _SECONDS and len(t) >= _FEWEST_CALLS)
    return statistics.median(times)


def _time(function: Function, inputs: list[Any], trained: list[Tensor]) -> float:
    if not trained:
        return seconds(lambda: function(*inputs))
    grad = function(*inputs).detach()
    return seconds(lambda: torch.autograd.grad(function(*inputs), trained, grad))


def _rows(label: str, v: Variant, wanted: str) -> Iterator[tuple[float, list[str]]]:
    torch.set_num_threads(v.threads)
    cube = v.rand(*v.shape)
    copy = seconds(partial(torch.empty_like(cube).copy_, cube))
    others = [] if v.dim == -2 or v.trained_masks else _other_cases(v)
    for name, ours, peers, inputs in (*_cassi_cases(v), *others):
        for backward in (
            [False, True][v.trained_masks : 2 - v.numpy] if wanted in f"{name} {label}" else []
        ):
            inputs = [tensor.detach() for tensor in inputs]
            chosen = [t for t in inputs if t is inputs[0] or (v.trained_masks and t.ndim == 4)]
            trained = [tensor.requires_grad_() for tensor in chosen] if backward else []
            given = [t.numpy() for t in inputs] if v.numpy else inputs
            # In turns, since the speed of fresh memory drifts.
            turns = [
                (_time(ours, given, trained), min(_time(peer, inputs, trained) for peer in peers))
                for _ in range(_TURNS)
            ]
            spent, plain = map(min, zip(*turns, strict=True))
            cells = [
                name,
                label,
                "forward+backward" if backward else "forward",
                f"{spent * 1e6:.0f}",
            ]
            lead = plain / spent
            rank = lead if spent > _OVERHEAD_ONLY else float("inf")
            yield rank, [*cells, f"{lead:.2f}x", f"{spent / copy:.1f}"]


def _extension_seconds(call: Callable[[], object]) -> float:
    """What the extension takes of a call, by replaying its part."""
    native, parts = extension.native, []

    class Recorder:
        def __getattr__(self, name: str) -> Function:
            return lambda *args: parts.append(partial(getattr(native, name), *args))

    with mock.patch.object(extension, "native", Recorder()):
        call()
    return sum(map(seconds, parts))


def _overheads() -> Iterator[list[str]]:
    v = VARIANTS["tiny"]
    yield ["us on 3x8x8", "call", "less the extension", "if autograd records"]
    for name, ours, _, (first, *others) in (*_cassi_cases(v), *_other_cases(v)):
        call, trained = partial(ours, first, *others), first.detach().requires_grad_()
        whole, inside = seconds(call), _extension_seconds(call)
        times = whole, whole - inside, seconds(partial(ours, trained, *others)) - inside
        yield [name, *(f"{spent * 1e6:.1f}" for spent in times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help='a part of "operator variant" to keep')
    wanted = parser.parse_args().k
    settle_allocator()
    rows = sorted(row for label, v in VARIANTS.items() for row in _rows(label, v, wanted))
    header = ["operator", "variant", "pass", "us", "over plain", "copies of the cube"]
    print("\n".join(report.markdown([header, *(cells for _, cells in rows)])))
    print("", *report.markdown([*_overheads()]), sep="\n")


if __name__ == "__main__":
    main()
