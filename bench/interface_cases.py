"""What users call above the operators. A case takes a scene, and gives our call and plain ones.

Files are in the working directory.
"""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

import hsifast
from bench import cp_peers, metric_peers
from bench.cassi_peers import RESHAPES, VIEWS
from hsifast.compat import mst
from hsifast.nn import CASSI

Call = Callable[[], Any]
Case = Callable[[Tensor], list[Call]]


def _mask(x: Tensor) -> Tensor:
    return torch.rand(x.shape[-2:]).round()


def _camera(method: str, x: Tensor, *, response: bool = False) -> list[Call]:
    x, mask, gains = x[None], _mask(x), torch.rand(len(x))
    camera = CASSI(mask, x.shape[1], response=gains if response else None)
    y, norm = camera(x), camera(camera.coding().expand_as(x))
    if response:
        return [partial(camera, x), lambda: VIEWS.forward(x * gains[:, None, None], mask)]
    if method == "project":
        return [
            partial(camera.project, x, y, mu=0.1),
            partial(VIEWS.project, x, y, mask, 0.1, norm),
        ]
    return [partial(camera, x), partial(VIEWS.forward, x, mask)]


def _two_dispersers(convention: Any, x: Tensor) -> list[Call]:
    mask = _mask(hsifast.shear(x) if convention == "dual" else x)
    camera = CASSI(mask, len(x), convention=convention)
    coding = camera.coding()
    return [partial(camera, x), lambda: (x * coding).sum(0), lambda: _band_by_band(x, coding)]


def _band_by_band(x: Tensor, mask: Tensor) -> Tensor:
    total = torch.zeros_like(x[..., 0, :, :])
    for band, pattern in zip(x.unbind(-3), mask.unbind(-3), strict=True):
        total.addcmul_(band, pattern)
    return total


def _layer(
    make: Callable[[int], torch.nn.Module], peer: Callable[..., Any], x: Tensor
) -> list[Call]:
    layer = make(len(x))
    return [partial(layer, x[None]), partial(peer, x[None], *layer.parameters())]


def _dtlp(x: Tensor, *, tiled: bool) -> list[Call]:
    camera, model = (
        CASSI(_mask(x), len(x), convention="circular"),
        hsifast.models.DTLP(len(x), phases=2),
    )
    tile = min(48, *x.shape[1:])
    run = partial(model.tiled, tile=tile, stride=tile // 2) if tiled else model
    return [partial(run, camera(x), camera)]


def _reconstruct(method: str | None, x: Tensor) -> list[Call]:
    mask = _mask(x)
    y = hsifast.cassi_forward(x, mask)
    return [partial(hsifast.reconstruct, y, mask, method=method if len(x) == 28 else "tv")]


def _mst(name: str, x: Tensor) -> list[Call]:
    x, mask = x[None], _mask(x)
    sheared, phi, y = mst.shift(x), mst.shift(mask.expand_as(x)), hsifast.cassi_forward(x, mask)

    def rolled() -> None:
        for c, band in enumerate(sheared.unbind(1)):
            band.copy_(band.roll(2 * c, -1))

    calls: dict[str, list[Call]] = {
        "A": [
            partial(mst.A, sheared, phi),
            lambda: (sheared * phi).sum(1),
            partial(_band_by_band, sheared, phi),
        ],
        "At": [partial(mst.At, y, phi), lambda: y[:, None] * phi],
        "shift": [partial(mst.shift, x), partial(VIEWS.shear, x)],
        "shift_back": [
            partial(mst.shift_back, y, bands=x.shape[1]),
            lambda: y.unfold(2, x.shape[3], 2).transpose(1, 2).contiguous(),
        ],
        "shift_3d": [partial(mst.shift_3d, sheared), rolled],
        "gen_meas_torch": [
            partial(mst.gen_meas_torch, x, mask.expand_as(x), mul_mask=True),
            lambda: RESHAPES.adjoint(VIEWS.forward(x, mask) * (2 / x.shape[1]), mask),
        ],
    }
    return calls[name]


def _deepinv(x: Tensor) -> list[Call]:
    mask = _mask(x)
    physics = import_module("hsifast.compat.deepinv").CASSI(mask, len(x))
    y, norm = physics.A(x[None]), hsifast.cassi_forward(mask.expand_as(x), mask)
    plain = partial(VIEWS.project, x[None], y[0], mask, 0.1, norm)
    return [partial(physics.prox_l2, x[None], y, 10.0), plain]


def _metric(name: str, x: Tensor) -> list[Call]:
    if name == "ssim" and min(x.shape[1:]) < 11:
        x = x.repeat(1, 2, 2)
    noisy = x + 0.1 * torch.randn_like(x)
    return [partial(getattr(module, name), noisy, x) for module in (hsifast.metrics, metric_peers)]


def _read(name: str, x: Tensor) -> list[Call]:
    """Beside the format's own library, which leaves the axes as they are stored."""
    if name == "bands":
        Path(name).mkdir()
        for c, band in enumerate((x * 65535).numpy().astype(np.uint16)):
            Image.fromarray(band).save(f"{name}/{c}.png", compress_level=1)
    else:
        hsifast.io.write_cube(name, x.numpy())
    plain: dict[str, Call] = {
        "c.npy": partial(np.load, name),
        "c.mat": partial(import_module("scipy.io").loadmat, name),
        "bands": lambda: np.stack([np.array(Image.open(path)) for path in Path(name).iterdir()]),
    }
    raster = partial(import_module("rasterio").open, name)
    axis = 0 if name == "c.npy" and len(x) < 8 else None
    return [
        partial(hsifast.io.read_cube, name, band_axis=axis),
        plain.get(name, lambda: raster().read()),
    ]


def _command(line: str, x: Tensor) -> list[Call]:
    mask = _mask(x)
    noisy, y = x + 0.1 * torch.randn_like(x), hsifast.cassi_forward(x, mask)
    for name, array in {"clean": x, "noisy": noisy, "y": y, "mask": mask}.items():
        hsifast.io.write_cube(f"{name}.mat", array.reshape(-1, *array.shape[-2:]).numpy())
    command, quiet = [sys.executable, "-m", "hsifast", *line.split()], subprocess.DEVNULL
    return [partial(subprocess.Popen, command, stdout=quiet, stderr=quiet)]


CASES: dict[str, Case] = {
    "nn.CASSI": partial(_camera, "forward"),
    "nn.CASSI, project": partial(_camera, "project"),
    "nn.CASSI, response": partial(_camera, "forward", response=True),
    **{f"nn.CASSI, {name}": partial(_two_dispersers, name) for name in ("dual", "circular")},
    "nn.RTGB": partial(_layer, hsifast.nn.RTGB, cp_peers.broadcast_rank1_block),
    "nn.DeepCP": partial(_layer, hsifast.nn.DeepCP, cp_peers.cp_attention),
    "mode3_lowrank": lambda x: [partial(hsifast.mode3_lowrank, x, 3)],
    "DTLP": partial(_dtlp, tiled=False),
    "DTLP.tiled": partial(_dtlp, tiled=True),
    "reconstruct": partial(_reconstruct, None),
    "reconstruct, tv": partial(_reconstruct, "tv"),
    "denoise": lambda x: [partial(hsifast.denoise, x + 0.1 * torch.randn_like(x))],
    **{
        f"mst.{name}": partial(_mst, name)
        for name in ("A", "At", "shift", "shift_back", "shift_3d", "gen_meas_torch")
    },
    "deepinv, prox_l2": _deepinv,
    **{f"metrics.{name}": partial(_metric, name) for name in ("psnr", "ssim", "sam", "ergas")},
    **{
        f"read_cube, {name}": partial(_read, name)
        for name in ("c.npy", "c.mat", "c.tif", "c.img", "bands")
    },
    **{
        f"hsifast {line.split()[0]}": partial(_command, line)
        for line in (
            "--help",
            "denoise noisy.mat -o out.tif",
            "reconstruct y.mat --mask mask.mat -o out.mat --preview out.png",
            "simulate noise clean.mat -o out.mat",
            "score noisy.mat clean.mat",
        )
    },
}
