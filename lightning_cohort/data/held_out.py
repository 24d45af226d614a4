"""A set of held-out problems, and how it is to be played."""

from collections.abc import Sequence
from dataclasses import dataclass

from lightning_cohort.records import Problem, Turn
from lightning_cohort.tasks import Task
from lightning_cohort.tasks.base import winning_turn
from lightning_cohort.tasks.protocols import Protocol

BATCH_SIZE = 64
"""Problems that are played together. Validation and `predict` share it, since a reply's rounding
depends on its batch. The rollout's KV-cache budget, not this, bounds memory."""


@dataclass(frozen=True)
class HeldOutSet:
    """data.val, which has no name, or one of data.benchmarks. None means the rollout's setting.

    Attributes:
        reward_names: The method's reward functions, if they score it too.
        as_deployed: Whether a team is scored on the one answer that it would give a user.
            Otherwise it is scored on each of its `samples` replies.
        vote_temperature: In place of `temperature`, where several replies are wanted.
        with_votes: False leaves out the teams that answer by a vote of many replies.
        caveats: Sentences that must stand beside its scores.
    """

    problems: Sequence[Problem]
    task: Task
    samples: int
    max_new_tokens: int | None = None
    name: str = ""
    temperature: float | None = None
    reward_names: Sequence[str] = ()
    protocol: Protocol | None = None
    top_p: float | None = None
    as_deployed: bool = False
    vote_temperature: float | None = None
    with_votes: bool = True
    caveats: Sequence[str] = ()

    @property
    def prefix(self) -> str:
        return f"bench/{self.name}" if self.name else "val"

    @property
    def key(self) -> str:
        """The set's key in a recipe."""
        return f"data.benchmarks.{self.name}" if self.name else "data.val"

    def scored_turns(self, finals: list[Turn]) -> list[Turn]:
        """The final replies that are scored: the winner of a vote, or else all."""
        is_vote = self.as_deployed and not self.task.is_multi_agent and len(finals) > 1
        return [winning_turn(self.task, finals)] if is_vote else finals
