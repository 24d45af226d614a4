"""Co-RL (Yang et al., arXiv 2608.17253): each policy is rewarded by its peers' vote."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from lightning_cohort.methods.base import Control
from lightning_cohort.methods.co_rewarding import CoRewarding
from lightning_cohort.methods.grpo import GRPO
from lightning_cohort.methods.self_rewarding import RENT, TTRL, Intuitor
from lightning_cohort.methods.voting import VoteMethod
from lightning_cohort.tasks import Task
from lightning_cohort.toolkit import require, validated


@validated
@dataclass(eq=False, repr=False)
class CoRL(VoteMethod):
    """A reply earns 1 if it agrees with a peer's majority vote, else 0. No labels are used.

    Args:
        topology: In a ring, each policy is taught by the one listed before it, and the first
            by the last. Pooled, it is taught by one vote over all the others' samples.
    """

    topology: Literal["ring", "pooled"] = "ring"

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
