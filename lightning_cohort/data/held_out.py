"""A set of held-out problems, and how it is to be played."""

from collections.abc import Sequence
from dataclasses import dataclass

from lightning_cohort.records import Problem
from lightning_cohort.tasks import Task
from lightning_cohort.tasks.protocols import Protocol


@dataclass(frozen=True)
class HeldOutSet:
    """data.val, which has no name, or one of data.benchmarks. None means the rollout's setting."""

    problems: Sequence[Problem]
    task: Task
    samples: int
    max_new_tokens: int | None = None
    name: str = ""
    temperature: float | None = None
    reward_names: Sequence[str] = ()
    """The method's reward functions, if they score it too."""
    protocol: Protocol | None = None
    top_p: float | None = None

    @property
    def prefix(self) -> str:
        return f"bench/{self.name}" if self.name else "val"
