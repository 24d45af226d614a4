"""The discussion and the scores, for generated problems and for the benchmark's own files."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from pydantic import PositiveInt

from lightning_cohort.records import Episode, Generate, Problem, Turn
from lightning_cohort.tasks.replies import enclosed, stated
from lightning_cohort.tasks.teams import measures
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.meeting import Meeting, agent_name, answered, discuss, poll
from lightning_cohort.tasks.transfer.base import TransferTask
from lightning_cohort.tasks.transfer.shards.results import (
    CANDIDATES,
    read_one,
    read_result,
    spelled,
)
from lightning_cohort.toolkit import require, validated

# The kinds whose result is one value, with how to write it
_SINGLE = {
    "vote": f"one of {', '.join(CANDIDATES)}",
    "any": "yes or no",
    "mean": "one number",
    "deviation": "one number",
}
_SPEAK = "It is your turn. Briefly tell the others what they need, or ask for what you need."
_ANSWER = "Answer the question now, in private. Put the result in \\boxed{}."
_NO_TOOLS = "There are no tools here. You take turns to speak to all, and then each answers alone."


@validated
@dataclass(kw_only=True)
class ShardsTask(TransferTask):
    """Each agent holds a shard of a list, and all must report one result over the whole.

    Args:
        rounds: How many times each agent speaks.
        ask_again: An agent who gives no answer is asked once more, with thinking off.
    """

    rounds: PositiveInt = 2
    ask_again: bool = False

    def prompt(self, problem: Problem) -> str:
        return self._meeting(Seating(problem, ())).briefings[0]

    def label(self, problem: Problem) -> str | None:
        if "expected" in problem.fields:  # Each agent has its own label.
            return None
        require(problem.answer, "it has no answer.")
        result = self._result(problem.answer or "", problem)
        form = _SINGLE.get(str(problem.fields.get("kind")), "whole numbers, or [] for none")
        require(result, f"its answer '{problem.answer}' cannot be read. Write {form}.")
        return result

    def extract(self, text: str, problem: Problem) -> str | None:
        bare = text if re.fullmatch(r"[\W\d]+|[^\w\\]*\w+\W*", text) else ""
        return self._result(enclosed(text) or _opening(next(stated(text, True), bare)), problem)

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return self._result(enclosed(text) or _opening(next(stated(text, False), "")), problem)

    def play_games(self, seatings: Sequence[Seating], generate: Generate) -> list[Episode]:
        meetings = [self._meeting(seating) for seating in seatings]
        discuss(meetings, generate, self.rounds, _SPEAK)
        polled = list(zip(meetings, poll(meetings, generate, _ANSWER), strict=True))
        silent = [(m, t, a) for m, t in polled for a in m.agents if t[a].answer is None]
        if self.ask_again:
            again = [m.request(a, _ANSWER, "answer again", thinking=False) for m, _, a in silent]
            for (meeting, turns, agent), [turn] in zip(silent, generate(again), strict=True):
                turns[agent] = turn
                meeting.turns.append(turn)
        return [meeting.episode(_scores(meeting, turns)) for meeting, turns in polled]

    def _meeting(self, seating: Seating) -> Meeting:
        dealt = self.list_column(seating.problem, "shards")
        if "briefings" in seating.problem.fields:  # There, the order of the agents matters.
            briefings = [f"{text}\n\n{_NO_TOOLS}" for text in seating.problem.fields["briefings"]]
            return Meeting(seating, briefings, private=dealt, first_number=0)
        dealt = seating.random().sample(dealt, len(dealt))
        items = "words" if any(str(item).isalpha() for item in dealt[0]) else "numbers"
        briefings = [
            f"You are {agent_name(agent)} of {len(dealt)}. A list of {items} has been dealt among "
            f"you. Your part is: {', '.join(map(str, shard))}\n\n{seating.problem.question}"
            for agent, shard in enumerate(dealt)
        ]
        return Meeting(seating, briefings, private=dealt)

    def _result(self, text: str, problem: Problem) -> str | None:
        """Rows of your own, which name no other kind, have whole numbers in any order."""
        kind = str(problem.fields.get("kind"))
        if "briefings" in problem.fields:
            return read_result(text)
        if kind in _SINGLE:
            return read_one(text, kind)
        numbers = sorted(map(int, re.findall(r"-?\d{1,18}", text)), reverse=True)
        return spelled(numbers) if numbers or read_result(text) == spelled([]) else None


def _scores(meeting: Meeting, turns: Sequence[Turn]) -> dict[str, float]:
    problem = meeting.seating.problem
    expected = [problem.answer] * len(turns)
    if "expected" in problem.fields:
        expected = [*map(spelled, json.loads(problem.fields["expected"]))]
    right = [t.answer is not None and t.answer == x for t, x in zip(turns, expected, strict=True)]
    scores = {"accuracy": fmean(right), "all_right": float(all(right)), "answered": answered(turns)}
    return scores | measures.data_sharing(meeting)


def _opening(statement: str) -> str:
    """Up to the first word after a number, where a reason begins."""
    return re.split(r"(?<=\d)\W+(?!and\b)[A-Za-z]", statement)[0]
