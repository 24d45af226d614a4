"""A method's reward functions together: their names, their weights and their sum."""

import re
from collections.abc import Mapping, Sequence
from copy import copy
from itertools import chain, count
from statistics import fmean
from typing import Any

from lightning_cohort.core import ranks
from lightning_cohort.core.callables import listed, load, name_of
from lightning_cohort.core.describe import describe
from lightning_cohort.core.errors import require
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.secrets import without_secrets
from lightning_cohort.records import UNREADABLE, Generate
from lightning_cohort.rewards.functions import Inputs, RewardFunction, environment_reward, is_finite
from lightning_cohort.rewards.judge import Judge


class WeightedRewards:
    def __init__(self, functions: Any = None, weights: Sequence[float] | None = None) -> None:
        entries = listed(functions)
        weights = [1.0] * len(entries) if weights is None else listed(weights)
        require(
            len(weights) == len(entries) and all(map(is_finite, weights)),
            f"reward_weights needs a number for each of the {len(entries)} reward_funcs.",
        )
        self.functions: dict[str, RewardFunction | Judge] = {}
        self.weights: dict[str, float] = {}
        self.arguments: dict[str, str] = {}
        """A fingerprint of the settings of each function that has some, such as a rubric."""
        for entry, weight in zip(entries, weights, strict=True):
            function = load(entry, "reward_funcs", {"Judge": Judge})
            is_judge = isinstance(function, Judge)
            require(
                not isinstance(function, type) and not hasattr(function, "state_dict"),
                f"reward_funcs has {name_of(function)}, which is a class or a model. Give a "
                "function, or an object that can be called as one.",
            )
            require(
                weight >= 0 or not is_judge,
                "A Judge's weight must not be negative, or an unreadable verdict would be the best "
                "one. Word its rubric so that a high score is good.",
            )
            name = self._add(function, function.name if is_judge else name_of(function), weight)
            if arguments := _arguments(entry, function):
                self.arguments[name] = fingerprint(without_secrets(describe(arguments)))

    def __bool__(self) -> bool:
        return bool(self.functions)

    def with_environment(self, environment: Any) -> "WeightedRewards":
        """Add an environment's `get_reward` as a function named after its class, as TRL does."""
        if not hasattr(environment, "get_reward"):
            return self
        extended = copy(self)
        extended.functions, extended.weights = dict(self.functions), dict(self.weights)
        extended._add(environment_reward, type(environment).__name__, 1.0)
        return extended

    def score(self, inputs: Inputs, generate: Generate) -> dict[str, float]:
        """Add to each turn's reward, and return what the functions logged.

        Every rank must call this, since a judge samples. Only rank 0 runs the functions.
        """
        if not inputs.replies:
            return {}
        plain = {k: f for k, f in self.functions.items() if isinstance(f, RewardFunction)}
        results = ranks.on_first(lambda: resolve(f.start(inputs) for f in plain.values()))
        found = dict(zip(plain, results, strict=True))
        for name, judge in self.functions.items():
            if isinstance(judge, Judge):
                scores = judge.scores(inputs.replies, generate)
                found[name] = [score or 0.0 for score in scores]
                found[name + UNREADABLE] = [float(score is None) for score in scores]
        for number, (turn, _, _) in enumerate(inputs.replies):
            if given := {k: row[number] for k, row in found.items() if row[number] is not None}:
                turn.rewards |= given
                total = sum(self.weights.get(name, 0) * value for name, value in given.items())
                turn.reward = (turn.reward or 0.0) + total
        return ranks.on_first(lambda: {k: fmean(values) for k, values in inputs.metrics.items()})

    def _add(self, function: Any, wanted: str, weight: float) -> str:
        stem = re.sub(r"[^\w.-]+", "_", wanted).strip("_") or "reward"
        names = chain([stem], (f"{stem}_{number}" for number in count(2)))
        name = next(name for name in names if name not in self.functions)
        is_judge = isinstance(function, Judge)
        self.functions[name] = function if is_judge else RewardFunction(function, name)
        self.weights[name] = weight
        return name


def _arguments(entry: Any, function: Any) -> Any:
    if isinstance(function, Judge):
        return describe(function)["init_args"]
    if isinstance(entry, Mapping):
        return entry.get("init_args")
    return getattr(function, "keywords", None)  # Of a `partial`
