"""SplitQA: HotpotQA's documents, dealt so that no agent holds all that support the answer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.records import Episode, Generate, Problem
from lightning_cohort.tasks.replies import enclosed, stated
from lightning_cohort.tasks.teams.base import Seating, TeamTask
from lightning_cohort.tasks.teams.meeting import (
    Meeting,
    accuracy,
    agent_name,
    answered,
    discuss,
    poll,
)

_SPEAK = "It is your turn. In a few sentences, share what bears on the question, or ask for it."
_ANSWER = "Answer the question now, in private. Put a few words in \\boxed{}."


@dataclass(kw_only=True)
class SplitQATask(TeamTask):
    """A question that needs documents of more than one agent's.

    Args:
        agents: How many share the documents.
        rounds: How often each agent speaks.
    """

    agents: int = 2
    rounds: int = 2

    def __post_init__(self) -> None:
        require(self.agents >= 2 and self.rounds >= 1, "It needs 2 agents and 1 round, or more.")

    def prompt(self, problem: Problem) -> str:
        return max(self._meeting(Seating(problem, ())).briefings, key=len)

    def label(self, problem: Problem) -> str | None:
        require(problem.answer, "it has no answer.")
        return _normalize(problem.answer or "")

    def extract(self, text: str, problem: Problem) -> str | None:
        return _normalize(_marked(text, finished=True) or text) or None

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return _normalize(_marked(text, finished=False)) or None

    def play_games(
        self, seatings: Sequence[Seating], generate: Generate, whole_set: Sequence[Problem]
    ) -> list[Episode]:
        meetings = [self._meeting(seating) for seating in seatings]
        discuss(meetings, generate, self.rounds, _SPEAK)
        episodes = []
        for meeting, turns in zip(meetings, poll(meetings, generate, _ANSWER), strict=True):
            label = meeting.seating.problem.answer or ""
            scores = {
                "accuracy": accuracy(turns, label),
                "f1": fmean(_f1(turn.answer or "", label) for turn in turns),
                "answered": answered(turns),
            }
            episodes.append(meeting.episode(scores))
        return episodes

    def _meeting(self, seating: Seating) -> Meeting:
        problem, rng = seating.problem, seating.random()
        documents = dict(self._pairs(problem, "context", "sentences"))
        supporting = dict(self._pairs(problem, "supporting_facts", "sent_id"))
        require(
            len(supporting.keys() & documents.keys()) >= 2,
            "its context holds fewer than two supporting documents, so they cannot be split. Use "
            "HotpotQA's `distractor` config.",
        )
        titles = sorted(rng.sample(list(documents), len(documents)), key=supporting.__contains__)
        hands = [titles[agent :: self.agents] for agent in range(self.agents)]
        briefings = [
            f"You are {agent_name(agent)} of {self.agents}. Each agent holds other documents. "
            "These are yours:\n\n"
            + "".join(f"{t}: {''.join(documents[t])}\n\n" for t in rng.sample(hand, len(hand)))
            + f"The question: {problem.question}"
            for agent, hand in enumerate(rng.sample(hands, len(hands)))
        ]
        return Meeting(seating, briefings)

    def _pairs(self, problem: Problem, name: str, second: str) -> list[tuple[str, list[str]]]:
        """The hub has a mapping of columns, and the authors' own files a list of pairs."""
        value = self._column(problem, name, list | dict)
        try:
            pairs = zip(value["title"], value[second], strict=True) if "title" in value else value
            return [(str(title), other) for title, other in pairs]
        except (KeyError, TypeError, ValueError):
            raise CohortError(
                f'{name} must be like {{"title": [...], "{second}": [...]}}.'
            ) from None


def _marked(text: str, finished: bool) -> str:
    text = re.sub(r"\b([A-Z])\.(?= )", r"\1", text).replace("~", " ")  # An initial ends nothing.
    return enclosed(text) or next(stated(text, finished, line_marks=False), "")


def _normalize(answer: str) -> str:
    """As HotpotQA compares: no letter case, punctuation or articles."""
    words = re.sub(r"\\[a-z]+|[^\w\s]|_", "", answer.lower()).split()
    return " ".join(word for word in words if word not in ("a", "an", "the"))


def _f1(answer: str, label: str) -> float:
    if answer == label or {answer, label} & {"yes", "no"}:
        return float(answer == label)
    ours, theirs = Counter(answer.split()), Counter(label.split())
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())
