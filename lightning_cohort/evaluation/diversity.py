"""How alike two models' mistakes are, from their answers to the same problems."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from scipy import stats

from lightning_cohort.records import Problem, Turn
from lightning_cohort.tasks.base import Answers, Task, agree_or_false

Interval = dict[str, float | None]
_RESAMPLING = {"n_resamples": 1000, "rng": 0}


def kappa(first: Any, second: Any) -> Any:
    """Cohen's κ along the last axis. It is NaN where both are always right, or always wrong."""
    p, q = first.mean(-1), second.mean(-1)
    chance = p * q + (1 - p) * (1 - q)
    with np.errstate(invalid="ignore"):
        return ((first == second).mean(-1) - chance) / (1 - chance)


def bootstrap(*columns: Any, statistic: Callable[..., Any] = lambda x: x.mean(-1)) -> Interval:
    """A statistic of the problems, with the 95% interval of its resamples."""
    arrays = [np.asarray(column, dtype=float) for column in columns]
    value = float(statistic(*arrays))
    if np.isnan(value):
        return dict.fromkeys(("value", "low", "high"))
    with warnings.catch_warnings(action="ignore"):  # A resample's κ may be NaN, and is left out.
        found = stats.bootstrap(
            arrays, lambda *x, axis: statistic(*x), paired=True, method="percentile", **_RESAMPLING
        )
    low, high = np.nanpercentile(found.bootstrap_distribution, [2.5, 97.5])
    return {"value": value, "low": float(low), "high": float(high)}


@dataclass
class Diversity:
    """The problems either all have labels, or none has."""

    task: Task
    problems: Sequence[Problem]

    @property
    def is_labeled(self) -> bool:
        return self.problems[0].answer is not None

    def alone(self, answers: Answers) -> dict[str, Interval]:
        pools = [self.task.pool(group) for group in answers]
        shares = [max(p.values(), default=0) / len(g) for p, g in zip(pools, answers, strict=True)]
        found = {
            "answered": bootstrap([fmean(x is not None for x in group) for group in answers]),
            "self_consistency": bootstrap(shares),
        }
        if self.is_labeled:
            by_sample = [self._right(column) for column in zip(*answers, strict=True)]
            found["pass_at_1"] = bootstrap(np.mean(by_sample, 0))
            found["vote_accuracy"] = bootstrap(self._right(self._votes(answers)))
        return found

    def together(self, first: Answers, second: Answers) -> dict[str, Interval]:
        """Compare two models' votes, which are what teaches, and also their single replies."""
        votes = self._votes(first), self._votes(second)
        same = np.array([agree_or_false(self.task, *pair) for pair in zip(*votes, strict=True)])
        found = {"agreement": bootstrap(same)}
        if not self.is_labeled:
            return found
        a, b = map(self._right, votes)
        cast = [np.array([vote is not None for vote in column]) for column in votes]
        replies = [self._right([group[0] for group in answers]) for answers in (first, second)]
        pooled = self._votes([[*x, *y] for x, y in zip(first, second, strict=True)])
        return found | {
            "kappa": bootstrap(a, b, statistic=kappa),
            "kappa_of_replies": bootstrap(*replies, statistic=kappa),
            "complementarity": bootstrap(a != b),
            "wrong_agreement": bootstrap(same & ~a & ~b),
            "pooled_vote_accuracy": bootstrap(self._right(pooled)),
            # The share of problems that the peer's vote would correct, minus the share that it
            # would make wrong
            "net_for_first": bootstrap(1.0 * (b & ~a) - (a & ~b & cast[1])),
            "net_for_second": bootstrap(1.0 * (a & ~b) - (b & ~a & cast[0])),
        }

    def _votes(self, answers: Answers) -> list[str | None]:
        return [self.task.tally(group).answer for group in answers]

    def _right(self, answers: Sequence[str | None]) -> Any:
        pairs = zip(answers, self.problems, strict=True)
        return np.array([bool(self.task.check(Turn("", answer=x), p)) for x, p in pairs])
