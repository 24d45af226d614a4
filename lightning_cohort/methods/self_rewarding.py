"""Label-free baselines in which each policy rewards itself.

RENT and Intuitor never look at the answer. Giving 0 to a reply without one, as the other methods
do, would make that RENT's best reply, since all its other rewards are negative.
"""

from collections.abc import Sequence
from statistics import fmean

from lightning_cohort.methods.base import Method
from lightning_cohort.methods.voting import VoteMethod
from lightning_cohort.records import Episode


class TTRL(VoteMethod):
    """A reply earns 1 if it agrees with its own policy's majority vote, else 0."""

    citation = (
        "Yuxin Zuo et al. TTRL: Test-Time Reinforcement Learning. NeurIPS 2025. "
        "https://arxiv.org/abs/2504.16084"
    )

    def teachers(self, policy: str) -> list[str]:
        return [policy]


class RENT(Method):
    """A reply earns minus the mean entropy of the policy over its tokens."""

    citation = (
        "Mihir Prabhudesai et al. Maximizing Confidence Alone Improves Reasoning. 2025. "
        "https://arxiv.org/abs/2505.22660"
    )
    labels = "hidden"
    token_stats = ("entropy",)

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:
                turn.reward = -fmean(turn.stats["entropy"])


class Intuitor(Method):
    """A reply earns its self-certainty: the mean of KL(uniform || policy) over its tokens."""

    citation = (
        "Xuandong Zhao et al. Learning to Reason without External Rewards. ICLR 2026. "
        "https://arxiv.org/abs/2505.19590"
    )
    labels = "hidden"
    token_stats = ("self_certainty",)

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:
                turn.reward = fmean(turn.stats["self_certainty"])
