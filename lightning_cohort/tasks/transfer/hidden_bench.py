"""HiddenBench (arXiv 2505.11556): the facts known to all suggest a wrong option."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import PositiveInt

from lightning_cohort.records import Episode, Generate, Problem
from lightning_cohort.tasks.replies import enclosed, stated
from lightning_cohort.tasks.teams import measures
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.meeting import (
    Meeting,
    accuracy,
    agent_name,
    answered,
    bullets,
    discuss,
    poll,
)
from lightning_cohort.tasks.transfer.base import TransferTask
from lightning_cohort.toolkit import require, validated

_SPEAK = "It is your turn. Speak to the group, in a sentence or two."
_VOTE = "Vote now, in private. Put the name of one option in \\boxed{}."


@validated
@dataclass(kw_only=True)
class HiddenBenchTask(TransferTask):
    """One agent for each hidden fact. They discuss, and then vote in private.

    Args:
        rounds: How many times each agent speaks.
        team_vote: Score the agents' commonest answer, and not each agent's. A tie is wrong.
        controls: Also ask each agent before the discussion, and with all the facts.
    """

    rounds: PositiveInt = 3
    team_vote: bool = False
    controls: bool = True

    def prompt(self, problem: Problem) -> str:
        return self._meeting(Seating(problem, ()), everything=True).briefings[0]

    def label(self, problem: Problem) -> str | None:
        require(
            problem.answer in self.list_column(problem, "possible_answers"),
            "its correct_answer is not among its possible_answers.",
        )
        return problem.answer

    def extract(self, text: str, problem: Problem) -> str | None:
        return self._named(text, problem, finished=True)

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return self._named(text, problem, finished=False)

    def play_games(self, seatings: Sequence[Seating], generate: Generate) -> list[Episode]:
        meetings = [self._meeting(seating, everything=False) for seating in seatings]
        polls = {}
        if self.controls:
            polls["accuracy_before"] = poll(meetings, generate, _VOTE, "answer before")
        discuss(meetings, generate, self.rounds, _SPEAK)
        last = poll(meetings, generate, _VOTE)
        if self.controls:
            informed = [self._meeting(seating, everything=True) for seating in seatings]
            polls["full_information"] = poll(informed, generate, _VOTE, "answer with all facts")
            for meeting, control in zip(meetings, informed, strict=True):
                meeting.turns += control.turns
        for turn in (turn for found in polls.values() for turns in found for turn in turns):
            turn.trainable = False  # A control has no part in the game's outcome.
        episodes = []
        for number, (meeting, after) in enumerate(zip(meetings, last, strict=True)):
            label = meeting.seating.problem.answer
            scores = {
                "accuracy": (measures.team_vote if self.team_vote else accuracy)(after, label),
                **{key: accuracy(turns[number], label) for key, turns in polls.items()},
                "majority": float(accuracy(after, label) > 0.5),
                "answered": answered(after),
                "responses": measures.responses(meeting),
                **measures.disclosure(meeting),
            }
            episodes.append(meeting.episode(scores))
        return episodes

    def _meeting(self, seating: Seating, everything: bool) -> Meeting:
        problem, rng = seating.problem, seating.random()
        shared, hidden, options = (
            self.list_column(problem, name)
            for name in ("shared_information", "hidden_information", "possible_answers")
        )
        hidden, options = rng.sample(hidden, len(hidden)), rng.sample(options, len(options))
        briefings = []
        for agent, own in enumerate(hidden):
            facts = [*shared, *(hidden if everything else [own])]
            briefings.append(
                f"{problem.question}\n\nYou are {agent_name(agent)} of {len(hidden)}. You know, in "
                f"no special order:\n{bullets(rng.sample(facts, len(facts)))}\n\n"
                f"The options are:\n{bullets(options)}"
            )
        return Meeting(seating, briefings, private=[[fact] for fact in hidden])

    def _named(self, text: str, problem: Problem, finished: bool) -> str | None:
        """The one option that the reply marks, or else the only one that it names."""
        boxed = enclosed(text)
        marked = list(stated(text, finished, line_marks=False)) if boxed is None else [boxed]
        spellings = _spellings(self.list_column(problem, "possible_answers"))
        if boxed and re.fullmatch(r"\W*\w\W*", _plain(boxed)):  # The A of "Hospital A"
            letter = re.sub(r"\W", "", _plain(boxed)).upper()
            named = {o for o in spellings.values() if re.search(rf"\b{letter}\b", o)}
            return named.pop() if len(named) == 1 else None
        pattern = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        if finished and not marked:
            marked = [text]
        for part in marked:
            found = re.findall(rf"(?<!\w)(?:{pattern})(?!\w)", _plain(part))
            if named := {spellings[spelling] for spelling in found}:
                return named.pop() if len(named) == 1 else None
        return None


def _spellings(options: Sequence[str]) -> dict[str, str]:
    """Map spellings to options. "Site A (Field)" also goes by "Site A" and "Field", if unique."""
    parts = {
        option: {_plain(part).removeprefix("the ") for part in re.split(r"[():]", option)}
        for option in options
    }
    counts = Counter(part for found in parts.values() for part in found)
    short = {p: o for o, found in parts.items() for p in found if counts[p] == 1 and len(p) > 1}
    return short | {_plain(option): option for option in options}


def _plain(text: str) -> str:
    text = re.sub(r"\\[a-z]+|[\\{}*]", " ", text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))
    return " ".join(text.lower().split())
