"""Reads the checkpoints of DTLP's official PyTorch code, wang-lizhi/DTLP_Pytorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

_PREFIX = "reconnet."


class Sizes(NamedTuple):
    bands: int
    phases: int
    rank: int
    features: int


def read(path: Path) -> Mapping[str, Tensor]:
    """The state in a file from `torch.save`, alone or beside an optimizer's. No code in it runs."""
    path.open("rb").close()
    try:
        contents = torch.load(path, "cpu", weights_only=True)
        inner = (value for value in contents.values() if isinstance(value, Mapping))
        return next((state for state in inner if any(_PREFIX in str(k) for k in state)), contents)
    except Exception as error:  # a damaged file raises almost anything
        raise ValueError(
            f"{path} is damaged, or holds more than tensors. If it is a whole pickled model, save "
            "its state_dict() with the code that made it"
        ) from error


class _Checkpoint:
    """Hands out checked copies of the tensors, and knows which have not been asked for."""

    def __init__(self, state_dict: Mapping[str, Tensor]) -> None:
        # DataParallel puts "module." before every key.
        self._tensors = {key.removeprefix("module."): value for key, value in state_dict.items()}
        self.unread = set(self._tensors)

    def take(self, name: str, *shape: int | None) -> Tensor:
        """None in the shape stands for any size but zero."""
        key = _PREFIX + name
        if key not in self._tensors:
            raise ValueError(f"the checkpoint lacks the key {key!r}")
        tensor = self._tensors[key]
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            raise ValueError(f"{key!r} must be a floating-point tensor")
        fits = all(
            size > 0 and wanted in (None, size)
            for size, wanted in zip(tensor.shape, shape, strict=False)
        )
        if tensor.ndim != len(shape) or not fits:
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise ValueError(f"{key!r} has shape {tuple(tensor.shape)}, but must be ({wanted})")
        self.unread.discard(key)
        return tensor.detach().clone()

    def convolution(self, name: str, outputs: int, inputs: int, side: int) -> tuple[Tensor, Tensor]:
        weight = self.take(f"{name}.weight", outputs, inputs, side, side)
        return weight, self.take(f"{name}.bias", outputs)


def _sizes(checkpoint: _Checkpoint) -> Sizes:
    phases = len(checkpoint.take("deta", None))
    features, bands = checkpoint.take("Conv1.Conv1_0.0.weight", None, None, 3, 3).shape[:2]
    fused = checkpoint.take("Fusion.Fusion_0.0.weight", features, None, 3, 3).shape[1]
    return Sizes(bands, phases, max(1, round(fused / features)), features)


def _block(checkpoint: _Checkpoint, kind: str, index: int, features: int) -> dict[str, Tensor]:
    def gate(axis: str, size: int) -> tuple[Tensor, Tensor]:
        group = f"RTGB_{kind}_{axis}"
        return checkpoint.convolution(f"{group}.{group}_{index}.0", size, size, 1)

    channels, rows, columns = gate("C", features), gate("H", 1), gate("W", 1)
    return {
        "channel_weight": channels[0].flatten(1),
        "channel_bias": channels[1],
        "spatial_weight": torch.cat([rows[0], columns[0]]).flatten(),
        "spatial_bias": torch.cat([rows[1], columns[1]]),
    }


def convert(state_dict: Mapping[str, Tensor]) -> tuple[Sizes, dict[str, Tensor]]:
    """The model's sizes, and its state under the names of `DTLP`."""
    checkpoint = _Checkpoint(state_dict)
    bands, phases, rank, features = sizes = _sizes(checkpoint)
    state = {"eps": checkpoint.take("deta", phases), "tau": checkpoint.take("eta", phases)}
    for k in range(phases):
        convolutions = {
            "head.": (f"Conv1.Conv1_{k}.0", features, bands),
            "encoder.0.": (f"Encoding.Encoding_{k}.0", features, features),
            "encoder.2.": (f"Encoding.Encoding_{k}.2", features, features),
            "cp.fusion_": (f"Fusion.Fusion_{k}.0", features, rank * features),
            "tail.": (f"Conv2.Conv2_{k}.0", bands, features),
        }
        for ours, theirs in convolutions.items():
            weight, bias = checkpoint.convolution(*theirs, side=3)
            state |= {f"priors.{k}.{ours}weight": weight, f"priors.{k}.{ours}bias": bias}
        blocks = [
            _block(checkpoint, kind, k * rank + i, features)
            for i in range(rank)
            for kind in ("up", "down")
        ][:-1]  # the last one's result is never used
        for name in blocks[0]:
            state[f"priors.{k}.cp.{name}"] = torch.stack([block[name] for block in blocks])
    if checkpoint.unread:
        raise ValueError(f"the checkpoint has the unexpected key {min(checkpoint.unread)!r}")
    return sizes, state
