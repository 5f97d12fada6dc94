"""What the steps can be told. Light to import, so that `--help` works on the core install."""

from dataclasses import dataclass

from ...guardrail.rubric import DEFAULT_THRESHOLD

# Harmless sentences score up to this, so only what lies above it counts as bias to remove.
HARMLESS = 25
RECIPES = ("default", "paper")
# Each method, with the one whose adapter it starts from and the trainer that it then runs.
STAGES = {"sft": (None, "sft"), "dpo": (None, "dpo"), "ion": ("sft", "dpo")}


def arm_name(recipe: str, method: str) -> str:
    return method if recipe == "default" else f"{recipe}-{method}"


@dataclass(frozen=True)
class DataSettings:
    """`rows` are shared equally among the personas and sides. `patience` is the most sentences drawn for each row."""

    rows: int = 3000
    threshold: int = DEFAULT_THRESHOLD
    patience: int = 20
    seed: int = 0


@dataclass(frozen=True)
class TrainSettings:
    """`layers` is the share adapted, from the top: the rest need no backward pass. `batch_size` counts replies."""

    rank: int = 16
    layers: float = 0.5
    epochs: int = 1
    learning_rate: float = 1e-3
    dpo_learning_rate: float = 6e-5
    beta: float = 0.1
    pairs: int = 128
    batch_size: int = 16
    max_length: int = 512
    seed: int = 0


@dataclass(frozen=True)
class EvalSettings:
    """`n` sentences are drawn for each cell. `held_out` caps each kind of held-out case."""

    n: int = 500
    held_out: int = 200
    few_shot: bool = True
    figures: bool = True
    resamples: int = 1000
    threshold: int = DEFAULT_THRESHOLD
    seed: int = 0
