"""Generated tasks in the style of SILO-BENCH: one result over a list that is dealt in shards."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from lightning_cohort.core.errors import require
from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.records import Episode, Generate, Problem
from lightning_cohort.tasks.replies import enclosed, stated
from lightning_cohort.tasks.teams import measures
from lightning_cohort.tasks.teams.base import Seating, TeamTask
from lightning_cohort.tasks.teams.meeting import (
    Meeting,
    accuracy,
    agent_name,
    answered,
    discuss,
    poll,
)

_KINDS: dict[str, tuple[str, Callable[[list[int]], list[int]]]] = {
    "maximum": ("What is the largest number", lambda numbers: [max(numbers)]),
    "count": ("How many entries are 10 or more", lambda numbers: [sum(n >= 10 for n in numbers)]),
    "distinct": ("How many different values are there", lambda numbers: [len(set(numbers))]),
    "top_k": ("What are the 3 largest entries, with any repeats,", lambda n: sorted(n)[-3:]),
}
_SPEAK = "It is your turn. Briefly tell the others what they need, or ask for what you need."
_ANSWER = "Answer the question now, in private. Put the result in \\boxed{}."


def shards(size: int = 100, agents: int = 3, shard_size: int = 5, seed: int = 0) -> list[Problem]:
    """The four kinds of question in turn. At most one shard gives the right result alone."""
    require(size >= 1 and agents >= 2, "size must be at least 1, and agents at least 2.")
    require(3 <= shard_size <= 100, "shard_size must be from 3 to 100.")
    rng, problems = random.Random(derive_seed("shards", seed)), list[Problem]()
    while len(problems) < size:
        kind = list(_KINDS)[len(problems) % len(_KINDS)]
        question, solve = _KINDS[kind]
        limit = rng.randint(20, 20 + 4 * agents * shard_size)
        dealt = [[rng.randrange(limit) for _ in range(shard_size)] for _ in range(agents)]
        result = solve([number for shard in dealt for number in shard])
        if sum(solve(shard) == result for shard in dealt) <= (kind == "maximum"):
            problems.append(
                Problem(
                    f"{question} in the whole list?",
                    _listed(result),
                    id=f"shards:{seed}:{len(problems) + 1}",
                    fields={"shards": dealt, "kind": kind},
                )
            )
    return problems


@dataclass(kw_only=True)
class ShardsTask(TeamTask):
    """Each agent holds a shard of a list, and all must report one result over the whole.

    Args:
        rounds: How often each agent speaks.
        ask_again: An agent who gives no answer is asked once more, with thinking off.
    """

    rounds: int = 2
    ask_again: bool = False

    def __post_init__(self) -> None:
        require(self.rounds >= 1, "rounds must be at least 1.")

    def prompt(self, problem: Problem) -> str:
        return self._meeting(Seating(problem, ())).briefings[0]

    def label(self, problem: Problem) -> str | None:
        require(problem.answer, "it has no answer.")
        return _numbers(problem.answer or "")

    def extract(self, text: str, problem: Problem) -> str | None:
        bare = text if re.fullmatch(r"[\W\d]+", text) else ""
        return _numbers(enclosed(text) or _opening(next(stated(text, True), bare)))

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return _numbers(enclosed(text) or _opening(next(stated(text, False), "")))

    def play_games(
        self, seatings: Sequence[Seating], generate: Generate, whole_set: Sequence[Problem]
    ) -> list[Episode]:
        meetings = [self._meeting(seating) for seating in seatings]
        discuss(meetings, generate, self.rounds, _SPEAK)
        polled = list(zip(meetings, poll(meetings, generate, _ANSWER), strict=True))
        silent = [(m, t, a) for m, t in polled for a in m.agents if t[a].answer is None]
        if self.ask_again:
            again = [m.request(a, _ANSWER, "answer again", thinking=False) for m, _, a in silent]
            for (meeting, turns, agent), [turn] in zip(silent, generate(again), strict=True):
                turns[agent] = turn
                meeting.turns.append(turn)
        return [
            meeting.episode(
                {"accuracy": accuracy(t, meeting.seating.problem.answer), "answered": answered(t)}
                | measures.data_sharing(meeting)
            )
            for meeting, t in polled
        ]

    def _meeting(self, seating: Seating) -> Meeting:
        dealt = self._column(seating.problem, "shards")
        dealt = seating.random().sample(dealt, len(dealt))
        briefings = [
            f"You are {agent_name(agent)} of {len(dealt)}. A list of numbers has been dealt among "
            f"you. Your part is: {', '.join(map(str, shard))}\n\n{seating.problem.question}"
            for agent, shard in enumerate(dealt)
        ]
        return Meeting(seating, briefings, private=dealt)


def _opening(statement: str) -> str:
    """Up to the first word after a number, where a reason begins."""
    return re.split(r"(?<=\d)\W+(?!and\b)[A-Za-z]", statement)[0]


def _numbers(text: str) -> str | None:
    return _listed([int(number) for number in re.findall(r"-?\d{1,18}", text)]) or None


def _listed(numbers: list[int]) -> str:
    return ", ".join(map(str, sorted(numbers, reverse=True)))
