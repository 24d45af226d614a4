"""Co-rewarding-II (Zhang et al., arXiv 2508.00410): the vote of a policy's own moving average."""

import math
from collections.abc import Sequence

from lightning_cohort.core.callables import Named
from lightning_cohort.core.errors import require
from lightning_cohort.methods.voting import VoteMethod
from lightning_cohort.records import AVERAGE, Episode, Generate, Problem


class CoRewarding(VoteMethod):
    """A reply earns 1 if it agrees with the vote of a slowly updated average of its policy."""

    _needs_averages = True

    def __init__(
        self,
        group_size: int = 8,
        vote_threshold: float = 0.0,
        *,
        ema_start: float = 0.99,
        ema_end: float = 0.9999,
        reward_funcs: list[Named] | Named | None = None,
        reward_weights: list[float] | None = None,
    ) -> None:
        """
        Args:
            group_size: Replies that each policy samples for each problem, as its average does.
            vote_threshold: A vote abstains if its share of the samples is under this.
            ema_start: The share of itself that the average keeps at a step, as the run begins.
            ema_end: The same at the run's end. It rises to that along a cosine.
            reward_funcs: Functions with TRL's signature, whose rewards add to the method's.
            reward_weights: One for each of them. Null is 1 for each.
        """
        super().__init__(
            group_size, vote_threshold, reward_funcs=reward_funcs, reward_weights=reward_weights
        )
        require(0 <= ema_start <= 1 and 0 <= ema_end <= 1, "ema_start and ema_end are from 0 to 1.")
        self.ema_start, self.ema_end = ema_start, ema_end

    def teachers(self, policy: str) -> list[str]:
        return [policy + AVERAGE]

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        names = [name + suffix for name in self.policies for suffix in ("", AVERAGE)]
        return self._sample_groups(names, problems, generate)

    def _average_decay(self, progress: float) -> float:
        remaining = (1 + math.cos(math.pi * progress)) / 2
        return self.ema_end - (self.ema_end - self.ema_start) * remaining
