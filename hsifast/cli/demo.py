"""`hsifast demo`."""

import statistics
import time
import timeit
from argparse import Namespace
from collections.abc import Callable
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from hsifast import metrics, ops, preview, reference, scenes
from hsifast.cli.common import choose_device, picture_writer, progress_bar
from hsifast.cli.info import cpu_description
from hsifast.io.cube import size_text
from hsifast.reconstruction import reconstruct

_SHAPE = (len(preview.STANDARD_WAVELENGTHS), 256, 256)
_CALLS_PER_WAIT = 10


def run(options: Namespace) -> None:
    device = choose_device(options.device)
    scene = scenes.coloured_balls(*_SHAPE).to(device)
    mask = torch.rand(_SHAPE[1:], generator=torch.Generator().manual_seed(0)).round().to(device)
    snapshot = ops.cassi_forward(scene, mask)

    with picture_writer(options.output) as save:
        start = time.perf_counter()
        cube = reconstruct(snapshot, mask, progress=progress_bar("reconstructing")).cpu()
        seconds = time.perf_counter() - start
        save(_side_by_side(scene.cpu(), snapshot.cpu(), cube))
    sizes = size_text(scene.shape), size_text(snapshot.shape)
    print("A {} scene, from one {} snapshot, in {:.1f} s".format(*sizes, seconds))
    print(f"PSNR: {metrics.psnr(cube, scene.cpu()):.1f} dB")
    print(f"Wrote {options.output}: the scene, its snapshot and the reconstruction")

    where = cpu_description() if device.type == "cpu" else str(device)
    print(f"\nAgainst per-band plain PyTorch (hsifast.reference), with {where}:")
    native, plain = (_calls(module, scene, snapshot, mask) for module in (ops, reference))
    for name in native:
        ours, theirs = _milliseconds(native[name]), _milliseconds(plain[name])
        print(f"  {name:<15}{ours:7.3f} ms against {theirs:7.3f} ms {theirs / ours:6.1f}x faster")


def _side_by_side(scene: Tensor, snapshot: Tensor, cube: Tensor) -> np.typing.NDArray[np.uint8]:
    truth, found = (
        preview.linear_rgb(x.numpy(), preview.STANDARD_WAVELENGTHS) for x in (scene, cube)
    )
    grey = snapshot[..., None].expand(-1, -1, 3).numpy()
    white = preview.white_level(truth)
    panels = [(truth, white), (grey, preview.white_level(grey)), (found, white)]
    return np.hstack([preview.to_srgb(*panel) for panel in panels])


def _calls(
    module: ModuleType, x: Tensor, y: Tensor, mask: Tensor
) -> dict[str, Callable[[], Tensor]]:
    s = x.clone()
    return {
        "cassi_forward": lambda: module.cassi_forward(x, mask),
        "cassi_adjoint": lambda: module.cassi_adjoint(y, mask),
        "cassi_project": lambda: module.cassi_project(x, y, mask),
        "cassi_hqs_step": lambda: module.cassi_hqs_step(x, s, y, mask, eps=0.04, tau=0.8),
    }


def _milliseconds(call: Callable[[], Tensor]) -> float:
    def batch() -> None:
        for _ in range(_CALLS_PER_WAIT - 1):
            call()
        call().flatten()[0].item()  # waits for a GPU

    return statistics.median(timeit.repeat(batch, number=1, repeat=7)) * 1e3 / _CALLS_PER_WAIT
