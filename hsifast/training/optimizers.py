"""Adam, as in the papers, or Muon for the convolutions, which needs fewer steps."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_LEAST_MUON_SIDE = 16


def _as_matrix(dense: Tensor) -> Tensor:
    """A view with a row for each output, whether or not the weight is channels-last."""
    columns = dense[0].numel()
    return dense.detach().as_strided((len(dense), columns), (columns, 1))


class Optimizers:
    def __init__(self, network: nn.Module, name: str) -> None:
        self._kernels = [
            layer.weight
            for layer in network.modules()
            if name == "muon"
            and isinstance(layer, nn.Conv2d)
            and min(layer.weight.shape[:2]) >= _LEAST_MUON_SIDE
        ]
        self._matrices = [_as_matrix(kernel) for kernel in self._kernels]
        others = [p for p in network.parameters() if all(p is not k for k in self._kernels)]
        self._parts: dict[str, torch.optim.Optimizer] = {"adam": torch.optim.Adam(others)}
        if self._kernels:
            if not hasattr(torch.optim, "Muon"):
                raise ValueError("Muon needs torch 2.9 or later. Pass --optimizer adam")
            self._parts["muon"] = torch.optim.Muon(
                self._matrices, weight_decay=0.02, momentum=0.9, adjust_lr_fn="match_rms_adamw"
            )

    def step(self, learning_rate: float) -> None:
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for part in self._parts.values():
            part.param_groups[0]["lr"] = learning_rate
            part.step()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{name}.{index}.{key}": value
            for name, part in self._parts.items()
            for index, values in part.state_dict()["state"].items()
            for key, value in values.items()
        }

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        states: dict[str, dict[int, Any]] = {name: {} for name in self._parts}
        for label, value in tensors.items():
            name, index, key = label.split(".")
            states[name].setdefault(int(index), {})[key] = value
        for name, part in self._parts.items():
            part.load_state_dict(part.state_dict() | {"state": states[name]})
