"""The arms, budgets and comparisons. No test score may steer a change to them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

_RECIPES = Path(__file__).resolve().parent / "recipes"


@dataclass(frozen=True)
class Experiment:
    """
    Attributes:
        arms: As a file for `sweep --arms` has them.
        rates: The learning rates that every arm tries. data.val picks one for each arm.
        baselines: There is a table of differences from each of these arms.
        metrics: Further scores to compare, beside accuracy.
        models: The small models that it needs.
        probed: On how many problems `probe` measures the recipe's pair before training.
        smoke: The overrides that make its data small, in a smoke run.
    """

    name: str
    arms: dict[str, dict[str, Any]]
    rates: tuple[float, ...]
    baselines: tuple[str, ...]
    metrics: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    probed: int = 0
    smoke: tuple[str, ...] = ("--data.val.limit=2", "--data.benchmarks.test.source.limit=2")

    @property
    def recipe(self) -> Path:
        return _RECIPES / f"{self.name}.yaml"


def _method(name: str) -> dict[str, Any]:
    return {"model.method": name}


_RATES = (2e-4, 1e-3)
_ALONE = {"model.policies.b": None}
_SURER = "benchmarks.methods.remedies.SurerPeer"

_PRETRAINED = Experiment(
    "pretrained",
    {"ttrl": _method("TTRL"), "co-rl": {}, "labels": _method("GRPO")},
    rates=(1e-4,),
    baselines=("co-rl",),
    smoke=(
        *(f"--model.policies.{name}.model=models/llama" for name in ("small", "large")),
        "--data.benchmarks.test.source.size=2",
    ),
)

_SMALL = Experiment(
    "small",
    {
        "ttrl": _method("TTRL"),
        "rent": _method("RENT") | _ALONE,
        "intuitor": _method("Intuitor") | _ALONE,
        "twins": {"model.policies.b.model": "models/llama", "team": "a"},
        "co-rl": {},
        "labels": _method("GRPO") | _ALONE,
    },
    rates=_RATES[:1],  # Every arm of the weak pair picks it.
    baselines=("ttrl", "co-rl"),
    models=("llama", "gpt2"),
    probed=400,
)

# A remedy is kept if it is above Co-RL for the strong model, and its mean is no lower for the weak
# one. It must also do more than stand still, or follow its own vote.
_WEAK = Experiment(
    "weak",
    {
        "ttrl": _method("TTRL"),
        "co-rl": {},
        "surer": _method(_SURER),
        "surer-or-self": _method(f"{_SURER}OrSelf"),
    },
    rates=_RATES,
    baselines=("ttrl", "co-rl"),
    models=("llama", "weak"),
)

_AGON = Experiment(
    "agon",
    {
        "grpo": _method("GRPO") | {"model.method.group_size": 16} | _ALONE,
        "cooperative": {"model.method.conversion_bonus": 0, "team": "best"},
        "agon": {"team": "best"},
    },
    rates=_RATES,
    baselines=("grpo", "cooperative"),
    models=("llama",),
)

_COSIR = Experiment(
    "cosir",
    {"outcome": {"model.method.reward": "outcome"}, "cosir": {}},
    rates=_RATES,
    baselines=("outcome",),
    metrics=("disclosure", "fabrications"),
    models=("novice", "player"),
    smoke=tuple(
        f"--data.{key}.size=2"
        for key in ("train", "val", "benchmarks.test.source", "benchmarks.unseen.source")
    ),
)

EXPERIMENTS = {e.name: e for e in (_PRETRAINED, _SMALL, _WEAK, _AGON, _COSIR)}
