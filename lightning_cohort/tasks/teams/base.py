"""A task that sets its own protocol, since each agent knows something else."""

import random
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

from lightning_cohort.core.errors import require
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.core.validation import build, validated
from lightning_cohort.records import Episode, Generate, Problem, Request, Turn
from lightning_cohort.tasks.base import Evaluation, Task
from lightning_cohort.tasks.teams.workflows import WORKFLOWS, AgentRequest

_AS_MESSAGES = ("message", "solo")  # Roles. One who plays alone is sampled as a pair is.


@dataclass(frozen=True)
class Seating:
    """One game of a problem. Agent n is played by policy n modulo the number of policies."""

    problem: Problem
    policies: Sequence[str]
    repeat: int = 0

    def random(self) -> random.Random:
        """The same for every team and checkpoint, so that their scores can be paired."""
        return random.Random(derive_seed(self.problem.question, self.repeat))

    def request(self, agent: int, role: str, **options: Any) -> AgentRequest:
        policy = self.policies[agent % len(self.policies)]
        options = {"expects_answer": role != "message", "is_public": role == "message"} | options
        return AgentRequest(policy, self.problem, role=role, answer_prefix="", **options)


@validated
@dataclass(kw_only=True)
class Decoding:
    """How one kind of reply is sampled in a held-out game. Null leaves a setting as it is.

    Args:
        temperature: 0 is greedy.
        top_p: Sample only from the likeliest tokens that hold this much probability.
        max_new_tokens: The longest reply.
        thinking: The chat template's `enable_thinking`, if it has that option.
    """

    temperature: float | None = None
    top_p: float | None = None
    max_new_tokens: int | None = None
    thinking: bool | None = None

    def __post_init__(self) -> None:
        under = "Under a task's `messages` or `answers`,"
        require((self.temperature or 0) >= 0, f"{under} temperature must not be negative.")
        require(
            self.top_p is None or 0 < self.top_p <= 1,
            f"{under} top_p must be above 0 and at most 1.",
        )
        require(
            self.max_new_tokens is None or self.max_new_tokens >= 1,
            f"{under} max_new_tokens must be at least 1.",
        )


@dataclass(kw_only=True, eq=False)
class TeamTask(Task):
    """A task that several agents play.

    Args:
        messages: How messages are sampled in held-out games.
        answers: How private answers are sampled in held-out games.
        workflow: Further calls in each speaking turn of a held-out game. With `tom` an agent
            first writes private notes. With `talkhier` it drafts, is reviewed, and revises.
    """

    messages: Decoding | None = None
    answers: Decoding | None = None
    workflow: Literal["tom", "talkhier"] | None = None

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

        def speak(requests: Sequence[Request]) -> list[list[Turn]]:
            decoded = [*map(self._decoded, requests)]
            return (
                WORKFLOWS[self.workflow](decoded, generate) if self.workflow else generate(decoded)
            )

        episodes = self.play_games(seatings, speak, evaluation.whole_set)
        for episode, (_, team, _) in zip(episodes, games, strict=True):
            episode.finals = {team: episode.turns}
        return episodes

    def first_request(self, policy: str, problem: Problem) -> Request:
        require(self.workflow in (None, *WORKFLOWS), "workflow must be tom, talkhier or null.")
        request = Request(policy, problem, prompt=self.prompt(problem), answer_prefix="")
        limits = (self._decoding(key).max_new_tokens for key in ("messages", "answers"))
        return replace(request, max_new_tokens=max(filter(None, limits), default=None))

    @property
    def is_stochastic(self) -> bool:
        return any(self._decoding(key).temperature for key in ("messages", "answers"))

    def _decoding(self, key: str) -> Decoding:
        return build(Decoding, getattr(self, key), f"{type(self).__name__}.{key}")

    def _decoded(self, request: Request) -> Request:
        """What a request sets itself stays."""
        settings = vars(self._decoding("messages" if request.role in _AS_MESSAGES else "answers"))
        return replace(
            request, **{k: v for k, v in settings.items() if getattr(request, k) is None}
        )

    def _column(self, problem: Problem, name: str, kind: Any = list) -> Any:
        value = problem.fields.get(name)
        require(
            isinstance(value, kind) and value,
            f"{type(self).__name__} needs the column {name}, as in the benchmark's own file. "
            "docs/transfer.md lists the columns.",
        )
        return value
