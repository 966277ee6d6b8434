"""Tensors in a safetensors file, with a description inside. Reading one runs none of its code."""

import json
from collections.abc import Mapping
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from hsifast.files import replacing

FORMAT = 1

FilePath = str | PathLike[str]
Model = TypeVar("Model", bound="Storable")


def write(path: FilePath, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    dense = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    with replacing(Path(path)) as partial:
        partial.write_bytes(save(dense, {"hsifast": json.dumps({"format": FORMAT, **description})}))


def read(path: FilePath, holding: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    Path(path).open("rb").close()  # safetensors words a missing file badly
    try:
        with safe_open(path, "pt") as file:
            description = json.loads((file.metadata() or {})["hsifast"])
            version, found = int(description["format"]), description["holds"]
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or was not written by hsifast: {error}") from error
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}, which needs a newer hsifast")
    if found != holding:
        raise ValueError(f"{path} holds {found}, not {holding}")
    return tensors, description


class Storable(nn.Module):
    """A model that its file describes in full. `config` holds its constructor's arguments."""

    config: dict[str, Any]
    holds: str

    def save(self, path: FilePath) -> None:
        """Writes the weights and the configuration as safetensors, atomically."""
        write(path, self.state_dict(), {"holds": self.holds, "config": self.config})

    @classmethod
    def load(cls: type[Model], path: FilePath) -> Model:
        """The model that `save` or `hsifast train` wrote, on the CPU and in float32."""
        tensors, description = read(path, cls.holds)
        try:
            with torch.random.fork_rng([]), torch.device("cpu"):
                model = cls(**description["config"]).float()
            model.load_state_dict(tensors)
        except (KeyError, TypeError, ValueError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise ValueError(f"{path} does not fit its own configuration: {reason}") from error
        return model


@cache
def _shipped(kind: Any, device: torch.device) -> Storable:
    path = Path(__file__).parents[1] / "weights" / f"{kind.__name__.lower()}.safetensors"
    with torch.inference_mode(False):  # the model outlives the caller's mode
        return kind.load(path).to(device).requires_grad_(False)


def shipped(kind: type[Model], device: torch.device) -> Model:
    """The package's own weights, loaded once for each device."""
    return cast(Model, _shipped(cast(Any, kind), device))
