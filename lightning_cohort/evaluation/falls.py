"""The paired tests by which a policy's held-out score has clearly fallen, and when they are made.

A healthy policy fails in at most 5% of runs. Half of that is spent on comparing every validation
with the best one before it, and half on comparing the last with the start.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, comb
from statistics import fmean

from lightning_cohort.evaluation.best import BestMetric
from lightning_cohort.evaluation.differences import ByProblem, gain
from lightning_cohort.evaluation.scales import scale_of

WITHOUT_SCORES = (
    "Rollback will undo a collapse to one answer, to no answer or to the token limit. It cannot "
    "see a policy that learns wrong answers. With 200 {} problems in data.val it would catch a "
    "fall of about 0.08, and with 500 one of about 0.05."
)
_EARLIEST_STEP = 3


def early_validations(interval: int) -> list[int]:
    """The steps before the first regular validation: half the interval, a quarter, and so on."""
    halves = (interval >> times for times in range(1, interval.bit_length()))
    return [step for step in halves if step >= _EARLIEST_STEP]


def validation_count(max_steps: int, interval: int, with_early: bool) -> int:
    """A run's validations, with the one before its first step."""
    early = early_validations(interval) if with_early else []
    return 1 + ceil(max_steps / interval) + sum(step < max_steps for step in early)


@dataclass(frozen=True)
class FallTest:
    """
    Attributes:
        weights: The reward functions' weights, by name.
        validations: The run's `validation_count`.
    """

    metric: BestMetric
    weights: Mapping[str, float]
    validations: int

    def is_better(self, now: ByProblem, then: ByProblem) -> bool:
        return self.metric.sign * (fmean(now.values()) - fmean(then.values())) > 0

    def is_clearly_worse(self, now: ByProblem, then: ByProblem, comparisons: int = 1) -> bool:
        if not self.is_better(then, now):
            return False
        scale = scale_of(self.metric.key, [*now.values(), *then.values()], self.weights)
        found = gain({0: now}, {0: then}, scale)
        return bool(found and found.is_clear(comparisons))

    def has_fallen(
        self, now: ByProblem, best: ByProblem, start: ByProblem, *, is_last: bool, is_again: bool
    ) -> bool:
        """Whether a policy should go back to its best adapter.

        Args:
            is_last: Whether the run ends with this validation.
            is_again: Whether the policy has gone back before. It then loses the benefit of the
                doubt: one test is enough, and it may not end below its best.
        """
        if is_again:
            return self.is_better(best, now) if is_last else self.is_clearly_worse(now, best)
        # Any two of the validations might have been the best and the fallen one.
        pairs = comb(max(2, self.validations), 2)
        has_fallen = self.is_clearly_worse(now, best, pairs)
        return has_fallen or (is_last and self.is_clearly_worse(now, start))
