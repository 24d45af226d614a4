"""Co-rewarding-II (Zhang et al., arXiv 2508.00410): the vote of a policy's own moving average."""

import math
from collections.abc import Sequence
from typing import Annotated

from annotated_types import Ge, Le

from lightning_cohort.methods.base import GroupSize, Requirements, RewardFuncs
from lightning_cohort.methods.voting import VoteMethod
from lightning_cohort.records import AVERAGE, Episode, Generate, Problem
from lightning_cohort.toolkit import validated


@validated
class CoRewarding(VoteMethod):
    """A reply earns 1 if it agrees with the vote of a slowly updated average of its policy."""

    citation = (
        "Zizhuo Zhang et al. Co-rewarding: Stable Self-supervised RL for Eliciting Reasoning in "
        "Large Language Models. ICLR 2026. https://arxiv.org/abs/2508.00410"
    )
    requirements = Requirements(ema=True)

    def __init__(
        self,
        group_size: GroupSize = 8,
        vote_threshold: Annotated[float, Ge(0), Le(1)] = 0.0,
        *,
        ema_start: Annotated[float, Ge(0), Le(1)] = 0.99,
        ema_end: Annotated[float, Ge(0), Le(1)] = 0.9999,
        reward_funcs: RewardFuncs = None,
        reward_weights: list[float] | None = None,
    ) -> None:
        """
        Args:
            group_size: Replies that each policy samples for each problem.
            vote_threshold: A vote abstains if a smaller share of the replies gives its answer.
            ema_start: The EMA decay at the first step.
            ema_end: The EMA decay at the last step. A cosine schedule joins the two.
            reward_funcs: Functions with TRL's signature, whose rewards add to the method's.
            reward_weights: One weight for each reward function. Null is 1 for each.
        """
        super().__init__(
            group_size, vote_threshold, reward_funcs=reward_funcs, reward_weights=reward_weights
        )
        self.ema_start, self.ema_end = ema_start, ema_end

    def teachers(self, policy: str) -> list[str]:
        return [policy + AVERAGE]

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        names = [name + suffix for name in self.policies for suffix in ("", AVERAGE)]
        return self.sample_groups(names, problems, generate)

    def ema_decay(self, progress: float) -> float:
        remaining = (1 + math.cos(math.pi * progress)) / 2
        return self.ema_end - (self.ema_end - self.ema_start) * remaining
