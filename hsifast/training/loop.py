"""The training loop. An example depends only on the seed and its number, so a run gives the same
weights whether it is broken off and resumed or not, and sees the same data in any number of
processes."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from hsifast.models import weights
from hsifast.training.optimizers import Optimizers
from hsifast.training.scenes import Scenes

_CHECKPOINT = "a training checkpoint"
_SECONDS_PER_CHECKPOINT = 60
_VALIDATION_EXAMPLES = 32
_VALIDATIONS = 10
_STEPS_PER_EPOCH = 1000


class Task(Protocol):
    @property
    def network(self) -> nn.Module: ...

    @property
    def patch(self) -> tuple[int, int]: ...

    def example(self, rng: Generator, scenes: Scenes) -> tuple[Tensor, ...]:
        """Tensors with a leading axis, along which a batch joins them."""

    def loss(self, network: Callable[..., Tensor], batch: Sequence[Tensor]) -> Tensor: ...

    def figures(self, batch: Sequence[Tensor]) -> dict[str, float]: ...


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int  # examples a step, over all processes
    learning_rate: float
    optimizer: str = "adam"
    schedule: str = "paper"
    precision: str = "float32"
    seed: int = 0

    def rate(self, step: int) -> float:
        if self.schedule == "paper":  # times 0.95 every ten epochs
            return self.learning_rate * 0.95 ** (step // (10 * _STEPS_PER_EPOCH))
        warmup, cooldown = (step + 1) / 50, (self.steps - step) / (0.6 * self.steps)
        return self.learning_rate * min(1, warmup, cooldown)


@dataclass(frozen=True)
class Run:
    """What may differ between the pieces of one training."""

    checkpoint: Path
    device: torch.device
    deadline: float = math.inf  # by time.monotonic
    workers: int = 0
    quiet: bool = False


@dataclass
class _Examples(Dataset[tuple[Tensor, ...]]):
    task: Task
    scenes: Scenes
    seed: int

    def __getitem__(self, number: int) -> tuple[Tensor, ...]:
        return self.task.example(np.random.default_rng([self.seed, number]), self.scenes)


def _join(examples: Sequence[tuple[Tensor, ...]]) -> list[Tensor]:
    return [torch.cat(parts) for parts in zip(*examples, strict=True)]


class Trainer:
    """Trains a task's network in place, from its checkpoint if there is one.

    `identity` names whatever else must be the same for a checkpoint to belong to this training.
    """

    def __init__(self, task: Task, recipe: Recipe, run: Run, identity: dict[str, Any]) -> None:
        self._task, self._recipe, self._run = task, recipe, run
        self._identity = {**identity, **asdict(recipe)}
        del self._identity["steps"]  # a run may be extended
        self._shared = distributed.is_available() and distributed.is_initialized()
        self._rank = distributed.get_rank() if self._shared else 0
        self._processes = distributed.get_world_size() if self._shared else 1
        if recipe.batch % self._processes:
            raise ValueError(f"{self._processes} processes cannot share a batch of {recipe.batch}")
        self._optimizers = Optimizers(task.network.to(run.device), recipe.optimizer)
        self.step = 0
        if run.checkpoint.exists():
            self._resume()
        if self._shared:
            steps = torch.tensor([self.step, -self.step], device=run.device)
            distributed.all_reduce(steps, distributed.ReduceOp.MAX)
            if steps.sum() != 0:
                raise ValueError(f"every machine must see the same {run.checkpoint}")

    def train(self, scenes: Scenes, validation: Scenes) -> bool:
        """Whether the last step was reached before the deadline."""
        recipe, run = self._recipe, self._run
        network = self._task.network
        network = DistributedDataParallel(network) if self._shared else network
        share = recipe.batch // self._processes
        firsts = range(self.step * recipe.batch, recipe.steps * recipe.batch, recipe.batch)
        batches = DataLoader(
            _Examples(self._task, scenes, recipe.seed),
            batch_sampler=(
                list(range(i, i + recipe.batch)[self._rank * share :][:share]) for i in firsts
            ),
            collate_fn=_join,
            num_workers=run.workers,
        )
        silent, saved = run.quiet or self._rank > 0, time.monotonic()
        with tqdm(total=recipe.steps, initial=self.step, unit="step", disable=silent) as bar:
            for batch in batches:
                loss = self._descend(network, [part.to(run.device) for part in batch])
                bar.set_postfix_str(f"loss {loss:.4g}", refresh=False)
                bar.update()
                late = self._any(time.monotonic() > run.deadline)
                ending = late or self.step == recipe.steps
                if ending or time.monotonic() - saved > _SECONDS_PER_CHECKPOINT:
                    self._save()
                    saved = time.monotonic()
                if not silent and (ending or self.step % -(-recipe.steps // _VALIDATIONS) == 0):
                    figures = (f"{value:.2f} {name}" for name, value in self.validate(validation))
                    bar.write(f"Step {self.step}, validation: {', '.join(figures)}")
                if late:
                    break
        return self.step >= recipe.steps

    @torch.no_grad()
    def validate(self, scenes: Scenes) -> list[tuple[str, float]]:
        examples = _Examples(self._task, scenes, seed=0)
        batch = _join([examples[number] for number in range(_VALIDATION_EXAMPLES)])
        return list(self._task.figures([part.to(self._run.device) for part in batch]).items())

    def _descend(self, network: nn.Module, batch: Sequence[Tensor]) -> float:
        mixed = self._recipe.precision == "bfloat16"
        with torch.autocast(self._run.device.type, torch.bfloat16, enabled=mixed):
            loss = self._task.loss(network, batch)
        network.zero_grad()
        loss.backward()
        if not nn.utils.clip_grad_norm_(network.parameters(), 1.0).isfinite():
            raise ValueError(
                f"training diverged at step {self.step + 1}; try a lower --learning-rate"
            )
        self._optimizers.step(self._recipe.rate(self.step))
        self.step += 1
        return loss.item()

    def _any(self, flag: bool) -> bool:
        if not self._shared:
            return flag
        count = torch.tensor(int(flag), device=self._run.device)
        distributed.all_reduce(count)
        return bool(count)

    def _save(self) -> None:
        if self._rank == 0:
            tensors = {f"network/{k}": v for k, v in self._task.network.state_dict().items()}
            tensors |= {f"optimizer/{k}": v for k, v in self._optimizers.state().items()}
            description = {"holds": _CHECKPOINT, "step": self.step, "training": self._identity}
            weights.write(self._run.checkpoint, tensors, description)

    def _resume(self) -> None:
        path = self._run.checkpoint
        tensors, description = weights.read(path, _CHECKPOINT)
        for name, value in self._identity.items():
            if (stored := description["training"].get(name)) != value:
                raise ValueError(
                    f"{path} belongs to a training with {name} {stored}, not {value}; "
                    "delete it to start afresh, or choose another output"
                )

        def part(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self._task.network.load_state_dict(part("network/"))
        self._optimizers.load_state(part("optimizer/"))
        self.step = description["step"]
