"""SplitQA: HotpotQA's documents, dealt so that no agent holds all that support the answer."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Any

from annotated_types import Ge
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
    discuss,
    poll,
)
from lightning_cohort.tasks.transfer.base import TransferTask
from lightning_cohort.toolkit import CohortError, require, validated

_SPEAK = "It is your turn. In a few sentences, share what bears on the question, or ask for it."
_ANSWER = "Answer the question now, in private. Put a few words in \\boxed{}."


@validated
@dataclass(kw_only=True)
class SplitQATask(TransferTask):
    """A question that needs documents of more than one agent's.

    Args:
        agents: How many share the documents.
        rounds: How often each agent speaks.
        team_vote: `accuracy` is whether the team's vote is right, and not the share of agents.
        distractors_apart: Agents 1 and 2 hold only supporting documents, and the others the rest.
    """

    agents: Annotated[int, Ge(2)] = 2
    rounds: PositiveInt = 2
    team_vote: bool = False
    distractors_apart: bool = False

    def __post_init__(self) -> None:
        require(
            self.agents >= 3 or not self.distractors_apart,
            "SplitQATask's distractors_apart needs `agents: 3` or more.",
        )

    def prompt(self, problem: Problem) -> str:
        return max(self._meeting(Seating(problem, ())).briefings, key=len)

    def label(self, problem: Problem) -> str | None:
        require(problem.answer, "it has no answer.")
        return _normalize(problem.answer or "")

    def extract(self, text: str, problem: Problem) -> str | None:
        return _normalize(_marked(text, finished=True) or text) or None

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return _normalize(_marked(text, finished=False)) or None

    def play_games(self, seatings: Sequence[Seating], generate: Generate) -> list[Episode]:
        meetings = [self._meeting(seating) for seating in seatings]
        discuss(meetings, generate, self.rounds, _SPEAK)
        episodes = []
        for meeting, turns in zip(meetings, poll(meetings, generate, _ANSWER), strict=True):
            label = meeting.seating.problem.answer or ""
            scores = {
                "accuracy": (measures.team_vote if self.team_vote else accuracy)(turns, label),
                "f1": fmean(_f1(turn.answer or "", label) for turn in turns),
                "answered": answered(turns),
                **measures.disclosure(meeting),
            }
            episodes.append(meeting.episode(scores))
        return episodes

    def _meeting(self, seating: Seating) -> Meeting:
        problem, rng = seating.problem, seating.random()
        documents, supporting = _documents(problem), _supporting(problem)
        require(
            len(supporting) >= 2,
            "its context holds fewer than two supporting documents, so they cannot be split. Use "
            "HotpotQA's `distractor` config.",
        )
        titles = sorted(rng.sample(list(documents), len(documents)), key=supporting.__contains__)
        hands = [titles[agent :: self.agents] for agent in range(self.agents)]
        if self.distractors_apart:
            rest, others = titles[: -len(supporting)], self.agents - 2
            hands = [[*supporting][agent::2] for agent in range(2)]
            hands += [rest[agent::others] for agent in range(others)]
        else:
            hands = rng.sample(hands, len(hands))
        briefings = [
            f"You are {agent_name(agent)} of {self.agents}. Each agent holds other documents. "
            "These are yours:\n\n"
            + "".join(f"{t}: {''.join(documents[t])}\n\n" for t in rng.sample(hand, len(hand)))
            + f"The question: {problem.question}"
            for agent, hand in enumerate(hands)
        ]
        private = [[fact for title in hand for fact in supporting.get(title, ())] for hand in hands]
        return Meeting(seating, briefings, private=private)


def is_fit_to_split(problem: Problem) -> bool:
    """The paper's test: two supporting documents, and no distractor that spells the answer."""
    documents, supporting = _documents(problem), _supporting(problem)
    answer = re.compile(rf"(?i)(?<!\w){re.escape(problem.answer or '')}(?!\w)")
    distractors = (f"{t}: {''.join(text)}" for t, text in documents.items() if t not in supporting)
    return len(supporting) == 2 and not any(map(answer.search, distractors))


def _documents(problem: Problem) -> dict[str, list[str]]:
    return dict(_pairs(problem, "context", "sentences"))


def _supporting(problem: Problem) -> dict[str, list[str]]:
    """The supporting sentences, by title. A few rows number a sentence that does not exist."""
    documents, found = _documents(problem), dict[str, list[str]]()
    for title, number in _pairs(problem, "supporting_facts", "sent_id"):
        if title in documents:
            found.setdefault(title, []).extend(
                s for n, s in enumerate(documents[title]) if str(n) == str(number)
            )
    return found


def _pairs(problem: Problem, name: str, second: str) -> list[tuple[str, Any]]:
    """A column as pairs. The hub's copy has a mapping of lists, and the authors' has pairs."""
    value: Any = problem.fields.get(name)
    try:
        pairs = zip(value["title"], value[second], strict=True) if "title" in value else value
        return [(str(title), other) for title, other in pairs]
    except (KeyError, TypeError, ValueError):
        raise CohortError(
            f'SplitQATask needs the column {name}, like {{"title": [...], "{second}": [...]}}.'
        ) from None


def _marked(text: str, finished: bool) -> str:
    text = re.sub(r"\b([A-Z])\.(?= )", r"\1", text).replace("~", " ")  # An initial ends nothing.
    return enclosed(text) or next(stated(text, finished, line_marks=False), "")


def _normalize(answer: str) -> str:
    """Remove letter case, punctuation and articles, as HotpotQA's grader does."""
    words = re.sub(r"\\[a-z]+|[^\w\s]|_", "", answer.lower()).split()
    return " ".join(word for word in words if word not in ("a", "an", "the"))


def _f1(answer: str, label: str) -> float:
    if answer == label or {answer, label} & {"yes", "no"}:
        return float(answer == label)
    ours, theirs = Counter(answer.split()), Counter(label.split())
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())
