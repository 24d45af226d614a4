"""A task that sets its own protocol, since each agent knows something else."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar

from lightning_cohort.errors import require
from lightning_cohort.hashing import derive_seed
from lightning_cohort.records import Episode, Generate, Problem, Teams
from lightning_cohort.tasks.base import Task


@dataclass(frozen=True)
class Seating:
    """One playing of a problem. The policies take the seats in turn, round and round."""

    problem: Problem
    policies: Sequence[str]
    repeat: int = 0

    def random(self) -> random.Random:
        """The same for every team and checkpoint, so that their scores can be paired."""
        return random.Random(derive_seed(self.problem.question, self.repeat))


class TeamTask(Task):
    is_transfer: ClassVar[bool] = True
    """Whether its accuracy is a part of the summed transfer score."""

    @abstractmethod
    def play(
        self, seatings: Sequence[Seating], generate: Generate, whole_set: Sequence[Problem]
    ) -> list[Episode]:
        """An episode for each seating, with `scores` that include "accuracy" and "answered"."""

    def play_all(
        self,
        problems: Sequence[Problem],
        generate: Generate,
        teams: Teams,
        repeats: int,
        whole_set: Sequence[Problem],
    ) -> list[Episode]:
        playings = list(product(problems, teams, range(repeats)))
        seatings = [Seating(problem, teams[team], repeat) for problem, team, repeat in playings]
        episodes = self.play(seatings, generate, whole_set)
        for episode, (_, team, _) in zip(episodes, playings, strict=True):
            episode.finals = {team: episode.turns}
        return episodes

    def is_share(self, score: str) -> bool:
        """Whether a score lies between 0 and 1, which decides the kind of its interval."""
        return True

    def _column(self, problem: Problem, name: str, kind: Any = list) -> Any:
        value = problem.fields.get(name)
        require(
            isinstance(value, kind) and value,
            f"{type(self).__name__} needs the column {name}, laid out as docs/cosir.md shows.",
        )
        return value
