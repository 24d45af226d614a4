"""How alike two models' mistakes are, from their answers to the same problems."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from lightning_cohort.evaluation.differences import gain
from lightning_cohort.evaluation.intervals import Estimate, proportion_interval
from lightning_cohort.evaluation.scales import Scale
from lightning_cohort.records import Problem, Turn
from lightning_cohort.tasks.base import Answers, Task, agree_or_false

Interval = dict[str, float | None]
_RESAMPLES = 1000


def kappa(first: Any, second: Any) -> Any:
    """Cohen's κ along the last axis, or NaN where both are always right or always wrong."""
    p, q = first.mean(-1), second.mean(-1)
    chance = p * q + (1 - p) * (1 - q)
    with np.errstate(invalid="ignore"):
        return ((first == second).mean(-1) - chance) / (1 - chance)


def share(values: Any) -> Interval:
    """The mean of each problem's share, with Wilson's interval."""
    return _as_interval(proportion_interval([*map(float, values)], len(values)))


def net_share(gained: Any, lost: Any) -> Interval:
    """The share of problems that are gained, minus the share that are lost."""
    sides = ({0: {(str(n), n): float(x) for n, x in enumerate(side)}} for side in (gained, lost))
    net = gain(next(sides), next(sides), Scale())
    assert net is not None
    return _as_interval(net.estimate)


def kappa_interval(first: Any, second: Any) -> Interval:
    """Cohen's κ, with a 95% bootstrap interval.

    The data is padded with one problem for each pair of right and wrong. Otherwise two models
    that happen to agree on every problem would get an interval of no width.
    """
    if np.isnan(value := float(kappa(first, second))):
        return dict.fromkeys(("value", "low", "high"))
    first, second = np.append(first, [0, 0, 1, 1]), np.append(second, [0, 1, 0, 1])
    picks = np.random.default_rng(0).integers(len(first), size=(_RESAMPLES, len(first)))
    resampled = kappa(first[picks], second[picks])  # Any that is NaN is left out.
    low, high = map(float, np.nanpercentile(resampled, [2.5, 97.5]))
    return _as_interval(Estimate(value, min(low, value), max(high, value)))


def _as_interval(estimate: Estimate) -> Interval:
    return dict(zip(("value", "low", "high"), estimate, strict=True))


@dataclass
class Diversity:
    """Statistics of one model's answers, or of two models'. All problems have labels, or none."""

    task: Task
    problems: Sequence[Problem]

    @property
    def is_labeled(self) -> bool:
        return self.problems[0].answer is not None

    def alone(self, answers: Answers) -> dict[str, Interval]:
        pools = [self.task.pool(group) for group in answers]
        shares = [max(p.values(), default=0) / len(g) for p, g in zip(pools, answers, strict=True)]
        found = {
            "answered": share([fmean(x is not None for x in group) for group in answers]),
            "self_consistency": share(shares),
        }
        if self.is_labeled:
            by_sample = [self._right(column) for column in zip(*answers, strict=True)]
            found["pass_at_1"] = share(np.mean(by_sample, 0))
            found["vote_accuracy"] = share(self._right(self._votes(answers)))
        return found

    def together(self, first: Answers, second: Answers) -> dict[str, Interval]:
        """Compare two models' votes, which Co-RL uses as labels, and their single replies."""
        votes = self._votes(first), self._votes(second)
        same = np.array([agree_or_false(self.task, *pair) for pair in zip(*votes, strict=True)])
        found = {"agreement": share(same)}
        if not self.is_labeled:
            return found
        a, b = map(self._right, votes)
        cast = [np.array([vote is not None for vote in column]) for column in votes]
        replies = [self._right([group[0] for group in answers]) for answers in (first, second)]
        pooled = self._votes([[*x, *y] for x, y in zip(first, second, strict=True)])
        return found | {
            "kappa": kappa_interval(a, b),
            "kappa_of_replies": kappa_interval(*replies),
            "complementarity": share(a != b),
            "wrong_agreement": share(same & ~a & ~b),
            "pooled_vote_accuracy": share(self._right(pooled)),
            # The share of problems that the peer's vote would correct, minus the share that it
            # would make wrong
            "net_for_first": net_share(b & ~a, a & ~b & cast[1]),
            "net_for_second": net_share(a & ~b, b & ~a & cast[0]),
        }

    def _votes(self, answers: Answers) -> list[str | None]:
        return [self.task.tally(group).answer for group in answers]

    def _right(self, answers: Sequence[str | None]) -> Any:
        pairs = zip(answers, self.problems, strict=True)
        return np.array([bool(self.task.check(Turn("", answer=x), p)) for x, p in pairs])
