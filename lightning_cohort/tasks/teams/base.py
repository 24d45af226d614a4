"""The base of tasks in which several agents play a game together."""

import random
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from numbers import Real
from statistics import fmean
from typing import Annotated, Any, Literal

from annotated_types import Gt, Le
from pydantic import NonNegativeFloat, PositiveInt

from lightning_cohort.core.errors import require
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.core.validation import build, validated
from lightning_cohort.records import Episode, Generate, Problem, Request, Turn
from lightning_cohort.tasks.base import Evaluation, Task
from lightning_cohort.tasks.teams.workflows import WORKFLOWS, AgentRequest

_MESSAGE_ROLES = ("message", "solo")  # A solo control is sampled as a pair's messages are.


@dataclass(frozen=True)
class Seating:
    """Who plays one game of a problem. Agent n is policy n modulo the number of policies.

    Attributes:
        repeat: Numbers the games of a problem, so that `random` can deal each differently.
        whole_set: The set that the problem is from, for a game that quotes other problems.
    """

    problem: Problem
    policies: Sequence[str]
    repeat: int = 0
    whole_set: Sequence[Problem] = field(default=(), repr=False)

    def random(self) -> random.Random:
        """A generator seeded by the question and `repeat`, so every team gets the same deal."""
        return random.Random(derive_seed(self.problem.question, self.repeat))

    def request(self, agent: int, role: str, **options: Any) -> Request:
        """A `Request` to an agent, with the given fields, such as `prompt`.

        The role "message" is for talk. In a reply of any other role, the task looks for an answer.
        """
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

    temperature: NonNegativeFloat | None = None
    top_p: Annotated[float, Gt(0), Le(1)] | None = None
    max_new_tokens: PositiveInt | None = None
    thinking: bool | None = None


@validated
@dataclass(kw_only=True, eq=False)
class TeamTask(Task):
    """A game for several agents. Only `play_games` must be written.

    Args:
        messages: How messages are sampled in held-out games: `temperature`, `top_p`,
            `max_new_tokens` and `thinking`. These override `model.validation`.
        answers: Like `messages`, for private answers.
        workflow: In held-out games, `tom` has an agent write private notes before it speaks, and
            `talkhier` has it draft, be reviewed, and revise.
    """

    messages: Decoding | None = None
    answers: Decoding | None = None
    workflow: Literal["tom", "talkhier"] | None = None

    is_multi_agent = True

    @abstractmethod
    def play_games(self, seatings: Sequence[Seating], generate: Generate) -> list[Episode]:
        """Play one game for each seating, and return their episodes in the same order.

        An episode's `scores` must have "accuracy", from 0 to 1. Further scores are logged too.
        """

    def extract(self, text: str, problem: Problem) -> str | None:
        """By default, the answer is the whole reply."""
        return text.strip()

    def group_games(
        self, games: Sequence[Episode], group_size: int, *, may_lack_labels: bool = False
    ) -> list[Episode]:
        """For `Method.rollout`: merge each problem's `group_size` consecutive games.

        Turns are compared only within an episode, so games that are left apart have no baseline.
        A merged episode has all the turns, the mean scores, and the originals under `games`.
        With `may_lack_labels`, the games of an unlabeled problem need no accuracy.
        """
        self._check_scores(games, may_lack_labels)
        episodes = []
        for start in range(0, len(games), group_size):
            own = list(games[start : start + group_size])
            require(
                len(own) == group_size and all(game.problem == own[0].problem for game in own),
                f"group_games needs {group_size} games of each problem, one after the other.",
            )
            turns = [turn for game in own for turn in game.turns]
            episodes.append(Episode(own[0].problem, turns, scores=_mean_scores(own), games=own))
        return episodes

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """The games' mean scores, and the share of their prompts that were cut to fit."""
        scores = _mean_scores(episodes)
        if turns := [turn for episode in episodes if episode.scores for turn in episode.turns]:
            scores["shortened"] = fmean(turn.shortened > 0 for turn in turns)
        return {f"game/{name}": value for name, value in scores.items()}

    def play(
        self, problems: Sequence[Problem], generate: Generate, evaluation: Evaluation
    ) -> list[Episode]:
        teams, whole_set = evaluation.teams, evaluation.whole_set
        games = list(product(problems, teams, range(evaluation.samples)))
        seatings = [Seating(problem, teams[team], n, whole_set) for problem, team, n in games]

        def speak(requests: Sequence[Request]) -> list[list[Turn]]:
            requests = [self._with_decoding(request) for request in requests]
            if self.workflow:
                return WORKFLOWS[self.workflow](requests, generate)
            return generate(requests)

        episodes = self.play_games(seatings, speak)
        require(
            len(episodes or ()) == len(seatings),
            f"{type(self).__name__}.play_games must return one Episode for each seating.",
        )
        self._check_scores(episodes, any(problem.answer is not None for problem in whole_set))
        for episode, (_, team, _) in zip(episodes, games, strict=True):
            episode.finals = {team: episode.turns}
            # The `failures` command recognizes a game by this score, so every game gets it.
            answered = [turn.answer is not None for turn in episode.turns if turn.expects_answer]
            episode.scores.setdefault("answered", fmean(answered or [1.0]))
        return episodes

    def first_request(self, policy: str, problem: Problem) -> Request:
        request = Request(policy, problem, prompt=self.prompt(problem), answer_prefix="")
        limits = (self._decoding(key).max_new_tokens for key in ("messages", "answers"))
        return replace(request, max_new_tokens=max(filter(None, limits), default=None))

    @property
    def is_stochastic(self) -> bool:
        return any(self._decoding(key).temperature for key in ("messages", "answers"))

    def _decoding(self, key: str) -> Decoding:
        return build(Decoding, getattr(self, key), f"{type(self).__name__}.{key}")

    def _with_decoding(self, request: Request) -> Request:
        """Fill in the sampling settings that the request leaves unset."""
        decoding = self._decoding("messages" if request.role in _MESSAGE_ROLES else "answers")
        unset = {k: v for k, v in vars(decoding).items() if getattr(request, k) is None}
        return replace(request, **unset)

    def _check_scores(self, games: Sequence[Episode], may_lack_labels: bool) -> None:
        for game in games:
            is_excused = may_lack_labels and game.problem.answer is None
            are_numbers = all(isinstance(value, Real) for value in game.scores.values())
            require(
                are_numbers and (is_excused or 0 <= game.scores.get("accuracy", -1) <= 1),
                f"{type(self).__name__}.play_games gave {game.problem.id} the scores "
                f'{game.scores}. Give each Episode numbers, with an "accuracy" from 0 to 1.',
            )


def _mean_scores(games: Iterable[Episode]) -> dict[str, float]:
    values = defaultdict(list)
    for game in games:
        for name, value in game.scores.items():
            values[name].append(value)
    return {name: fmean(found) for name, found in values.items()}
