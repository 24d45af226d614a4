"""One discussion among agents who hold different documents."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from lightning_cohort.records import Request, Turn
from lightning_cohort.tasks.documents.layouts import Document
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.meeting import Meeting, agent_name

SPEAK = "It is your turn. In a few sentences, share what bears on the question, or ask for it."
ANSWER = "Answer the question now, in private. Put a few words in \\boxed{}."


@dataclass
class DocumentGame(Meeting):
    """`hands` has each agent's documents, and `said` the messages so far, with their speakers."""

    hands: Sequence[Sequence[Document]] = ()

    @classmethod
    def opening(cls, seating: Seating, hands: Sequence[Sequence[Document]]) -> Self:
        briefings = [
            f"You are {agent_name(agent)} of {len(hands)}. Each agent holds other documents. "
            "These are yours:\n\n"
            + "".join(f"{document}\n\n" for document in hand)
            + f"The question: {seating.problem.question}"
            for agent, hand in enumerate(hands)
        ]
        private = [[fact for document in hand for fact in document.supporting] for hand in hands]
        return cls(seating, briefings, private=private, hands=hands)

    @property
    def speaker(self) -> int:
        return len(self.said) % len(self.hands)

    def message_request(self, **options: Any) -> Request:
        return self.request(self.speaker, SPEAK, "message", **options)

    def answer_request(self, agent: int, **options: Any) -> Request:
        return self.request(agent, ANSWER, "answer", **options)

    def supposing(self, message: str) -> Self:
        """A copy of the game in which the speaker has said this."""
        copy = replace(self, turns=[])
        copy.play(Turn("", message))
        return copy

    def play(self, message: Turn) -> None:
        """Everyone hears the speaker's message."""
        self.hear(self.speaker, message)
