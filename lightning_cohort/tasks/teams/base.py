"""A task that sets its own protocol, since each agent knows something else."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from lightning_cohort.core.errors import require
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.records import Episode, Generate, Problem, Request
from lightning_cohort.tasks.base import Evaluation, Task


@dataclass(frozen=True)
class Seating:
    """One game of a problem. Agent n is played by policy n modulo the number of policies."""

    problem: Problem
    policies: Sequence[str]
    repeat: int = 0

    def random(self) -> random.Random:
        """The same for every team and checkpoint, so that their scores can be paired."""
        return random.Random(derive_seed(self.problem.question, self.repeat))


class TeamTask(Task):
    is_multi_agent = True
    is_transfer = True

    @abstractmethod
    def play_games(
        self, seatings: Sequence[Seating], generate: Generate, whole_set: Sequence[Problem]
    ) -> list[Episode]:
        """An episode for each seating, with `scores` that include "accuracy" and "answered"."""

    def play(
        self, problems: Sequence[Problem], generate: Generate, evaluation: Evaluation
    ) -> list[Episode]:
        teams = evaluation.teams
        games = list(product(problems, teams, range(evaluation.samples)))
        seatings = [Seating(problem, teams[team], repeat) for problem, team, repeat in games]
        episodes = self.play_games(seatings, generate, evaluation.whole_set)
        for episode, (_, team, _) in zip(episodes, games, strict=True):
            episode.finals = {team: episode.turns}
        return episodes

    def first_request(self, policy: str, problem: Problem) -> Request:
        return Request(policy, problem, prompt=self.prompt(problem), answer_prefix="")

    def _column(self, problem: Problem, name: str, kind: Any = list) -> Any:
        value = problem.fields.get(name)
        require(
            isinstance(value, kind) and value,
            f"{type(self).__name__} needs the column {name}, laid out as docs/cosir.md shows.",
        )
        return value
