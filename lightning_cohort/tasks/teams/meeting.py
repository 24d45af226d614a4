"""The discussion runner: agents with private briefings speak in turn, and answer in private."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from textwrap import indent
from typing import Any

from lightning_cohort.records import Episode, Generate, Request, Turn
from lightning_cohort.tasks.replies import said
from lightning_cohort.tasks.teams.base import Seating


@dataclass
class Meeting:
    """A discussion. An agent's prompt has only its own briefing and the messages that it heard.

    Attributes:
        missed: Pairs of a message's index and an agent that did not hear it.
        private: What each agent alone knows, for the measures of disclosure.
        first_number: The number in the first agent's name.
    """

    seating: Seating
    briefings: Sequence[str]
    said: tuple[str, ...] = ()
    turns: list[Turn] = field(default_factory=list)
    missed: frozenset[tuple[int, int]] = frozenset()
    private: Sequence[Sequence[Any]] = ()
    first_number: int = 1
    beliefs: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))

    @property
    def agents(self) -> range:
        return range(len(self.briefings))

    def request(self, agent: int, instruction: str, role: str, **options: Any) -> Request:
        record = "\n".join(
            text for n, text in enumerate(self.said) if (n, agent) not in self.missed
        )
        parts = (self.briefings[agent], record and f"The discussion so far:\n{record}", instruction)
        return self.seating.request(
            agent,
            role,
            prompt="\n\n".join(filter(None, parts)),
            group=f"{agent_name(agent, self.first_number)}, after {len(self.said)} messages",
            quote=record,
            beliefs=self.beliefs[agent],
            **options,
        )

    def hear(self, agent: int, message: Turn) -> None:
        self.turns.append(message)
        self.said += (public_message(agent, message, self.first_number),)

    def messages(self, agent: int) -> list[str]:
        """What an agent has said, in order."""
        return [text.partition(": ")[2] for text in self.said[agent :: len(self.agents)]]

    def episode(self, scores: dict[str, float]) -> Episode:
        return Episode(self.seating.problem, self.turns, scores=scores)


def agent_name(agent: int, first_number: int = 1) -> str:
    return f"Agent {agent + first_number}"


def public_message(agent: int, turn: Turn, first_number: int = 1) -> str:
    """A message as the others read it. Indenting keeps it from imitating another speaker."""
    return f"{agent_name(agent, first_number)}: {indent(said(turn), '  ').lstrip()}"


def discuss(meetings: Sequence[Meeting], generate: Generate, rounds: int, instruction: str) -> None:
    """Each agent speaks once a round. One call serves a speaking turn of all the meetings."""
    for index in range(rounds * max(len(meeting.agents) for meeting in meetings)):
        speakers = [(m, index % len(m.agents)) for m in meetings if index < rounds * len(m.agents)]
        replies = generate([m.request(agent, instruction, "message") for m, agent in speakers])
        for (meeting, agent), [turn] in zip(speakers, replies, strict=True):
            meeting.hear(agent, turn)


def poll(
    meetings: Sequence[Meeting],
    generate: Generate,
    instruction: str,
    role: str = "answer",
    **options: Any,
) -> list[list[Turn]]:
    """Every agent's private answer, for each meeting."""
    asked = [m.request(agent, instruction, role, **options) for m in meetings for agent in m.agents]
    replies = iter(generate(asked))
    answers = [[next(replies)[0] for _ in meeting.agents] for meeting in meetings]
    for meeting, turns in zip(meetings, answers, strict=True):
        meeting.turns += turns
    return answers


def accuracy(turns: Sequence[Turn], label: str | None) -> float:
    return sum(turn.answer is not None and turn.answer == label for turn in turns) / len(turns)


def answered(turns: Sequence[Turn]) -> float:
    return sum(turn.answer is not None for turn in turns) / len(turns)


def bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)
