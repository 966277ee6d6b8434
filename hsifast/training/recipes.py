"""How each network is trained by default, as in its paper, and how the shipped weights were."""

from dataclasses import dataclass, field
from typing import Any

from hsifast.training.loop import Recipe


@dataclass(frozen=True)
class Plan:
    recipe: Recipe
    patch: tuple[int, int]
    model: dict[str, Any] = field(default_factory=dict)


def _quick(steps: int, batch: int, learning_rate: float) -> Recipe:
    return Recipe(steps, batch, learning_rate, "muon", "cooldown")


_SHIPPED_DTLP = {"phases": 4, "features": 32, "levels": 3, "data_step": "projection"}
_SHIPPED_DTLP |= dict.fromkeys(["residual", "shared", "warm"], True)

PLANS = {
    ("paper", "dtlp"): Plan(Recipe(150_000, 16, 1e-4), (48, 48)),
    ("paper", "net_a"): Plan(Recipe(50_000, 16, 1e-3), (24, 48)),
    ("paper", "net_b"): Plan(Recipe(50_000, 16, 1e-3), (40, 40)),
    ("shipped", "dtlp"): Plan(_quick(6000, 2, 1.5e-3), (48, 192), _SHIPPED_DTLP),
    ("shipped", "net_a"): Plan(_quick(6000, 6, 3e-3), (24, 48)),
    ("shipped", "net_b"): Plan(_quick(5000, 6, 2e-3), (40, 40)),
}
