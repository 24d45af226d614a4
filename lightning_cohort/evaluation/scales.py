"""The range of each held-out metric, and which direction is better."""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from lightning_cohort.evaluation.decoding import SAMPLED_PREFIX

APPLIED = "_applied"
"""The suffix of the metric that counts the replies for which a reward function gave a score."""

LOSS = "loss"
"""A supervised run's cross-entropy on held-out completions."""

# Each entry matches the start of a metric's name.
_COUNTS = ("surprisal", "statements", "fabrications", "turns", "messages", "replies", "tool_calls")
_LOWER_IS_BETTER = ("surprisal", "fabricat", "not_understood", "tax", "conformity")
_HIGHER_IS_BETTER = (
    *("accuracy", "answered", "ended", "f1", "pass_at_k", "maj_at_k", "disclosure", "evidence_use"),
    *("requests_answered", "responses", "solved", "solo", "independence"),
    *("all_right", "placed", "no_wrong_goal", "valid_actions", "majority", "full_information"),
)


class Scale(NamedTuple):
    """A metric's range, and how to read a change in it.

    Attributes:
        sign: 1 if higher is better, -1 if lower is, and 0 if neither is known to be.
        is_share: Whether the metric is a share of replies or games, as an accuracy is.
    """

    low: float = 0.0
    high: float = 1.0
    sign: int = 1
    is_share: bool = True


def scale_of(metric: str, values: Collection[float], weights: Mapping[str, float]) -> Scale:
    """The metric's scale. A reward's range comes from `values` and the functions' `weights`."""
    name = metric.removeprefix(SAMPLED_PREFIX)
    sign = direction_of(name, weights)
    if name == "tax":
        return Scale(-1.0, 1.0, sign, False)
    if name == LOSS or name.startswith(_COUNTS):
        return Scale(0.0, math.inf, sign, False)
    if name == "reward" and (min(weights.values(), default=0) < 0 or sum(weights.values()) > 1):
        # A weighted sum of shares is no share, but it keeps its sign where all the weights agree.
        both = [*values, *weights.values()]
        low = 0.0 if min(both) >= 0 else -math.inf
        high = 0.0 if max(both) <= 0 else math.inf
        return Scale(low, high, 1, False)
    if not all(0 <= value <= 1 for value in values):
        return Scale(-math.inf, math.inf, sign, False)
    return Scale(0.0, 1.0, sign, not name.startswith("reward") or {*values} <= {0, 1})


def direction_of(metric: str, weights: Mapping[str, float]) -> int:
    name = metric.removeprefix(SAMPLED_PREFIX)
    if name.startswith("rewards/"):
        weight = weights.get(name.removeprefix("rewards/"), 0)
        return (weight > 0) - (weight < 0)
    if name == "reward" or name.startswith(_HIGHER_IS_BETTER):
        return 1
    return -1 if name == LOSS or name.startswith(_LOWER_IS_BETTER) else 0
