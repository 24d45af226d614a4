"""Co-RL (Yang et al., arXiv 2608.17253): each policy is rewarded by its peers' vote."""

from collections.abc import Sequence
from typing import Annotated, Literal

from annotated_types import Ge, Le

from lightning_cohort.methods.base import Control, GroupSize, RewardFuncs
from lightning_cohort.methods.co_rewarding import CoRewarding
from lightning_cohort.methods.grpo import GRPO
from lightning_cohort.methods.self_rewarding import RENT, TTRL, Intuitor
from lightning_cohort.methods.voting import VoteMethod
from lightning_cohort.tasks import Task
from lightning_cohort.toolkit import require, validated


@validated
class CoRL(VoteMethod):
    """A reply earns 1 if it agrees with a peer's majority vote, else 0. No labels are used."""

    citation = (
        "Yunhao Yang et al. Co-RL: Unsupervised Reasoning Emerges from Diverse Cohort in "
        "Multi-agent RL. 2026. https://arxiv.org/abs/2608.17253"
    )

    def __init__(
        self,
        group_size: GroupSize = 8,
        vote_threshold: Annotated[float, Ge(0), Le(1)] = 0.0,
        topology: Literal["ring", "pooled"] = "ring",
        *,
        reward_funcs: RewardFuncs = None,
        reward_weights: list[float] | None = None,
    ) -> None:
        """
        Args:
            group_size: Replies that each policy samples for each problem.
            vote_threshold: A vote abstains if a smaller share of the replies gives its answer.
            topology: With `ring`, each policy follows the vote of the one listed before it. With
                `pooled`, it follows one vote over all the others' replies.
            reward_funcs: Functions with TRL's signature, whose rewards add to the method's.
            reward_weights: One weight for each reward function. Null is 1 for each.
        """
        super().__init__(
            group_size, vote_threshold, reward_funcs=reward_funcs, reward_weights=reward_weights
        )
        self.topology = topology

    def bind(self, policies: Sequence[str], task: Task) -> None:
        require(
            len(policies) >= 2,
            "CoRL needs at least 2 policies, since each is taught by a peer. Add one under "
            "model.policies, or use TTRL, where a policy follows its own vote.",
        )
        super().bind(policies, task)

    def teachers(self, policy: str) -> list[str]:
        if self.topology == "ring":
            return [self.policies[self.policies.index(policy) - 1]]
        return [name for name in self.policies if name != policy]

    def controls(self) -> dict[str, Control]:
        """`twin` asks whether a second model matters, or only a second vote."""
        first = self.policies[0]
        return {
            "co-rl": Control(),
            "ttrl": Control(method=TTRL),
            "co-rewarding": Control(method=CoRewarding),
            "rent": Control(method=RENT),
            "intuitor": Control(method=Intuitor),
            "labels": Control(method=GRPO),
            "twin": Control(policies=dict.fromkeys(self.policies, first), team=first),
        }
