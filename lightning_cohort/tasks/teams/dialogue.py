"""One agent's side of a conversation that is kept as chat messages."""

from dataclasses import dataclass, field

from lightning_cohort.records import Message, Request, Turn
from lightning_cohort.tasks.replies import said
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.meeting import agent_name


@dataclass
class Dialogue:
    seating: Seating
    agent: int
    chat: list[Message] = field(default_factory=list)
    beliefs: list[str] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)
    _quote: str = ""

    def hear(self, text: str, quote: str | None = None) -> None:
        """Add a user message. Consecutive ones are joined, since chat templates must alternate.

        If the chat outgrows the context, `quote` may lose its middle. By default that is the
        whole text, unless it is the first.
        """
        self._quote = (text if self.chat else "") if quote is None else quote
        if self.chat and self.chat[-1]["role"] == "user":
            text = f"{self.chat.pop()['content']}\n\n{text}"
        self.chat.append({"role": "user", "content": text})

    def say(self, turn: Turn) -> None:
        self.turns.append(turn)
        self.chat.append({"role": "assistant", "content": said(turn)})

    def request(self, role: str = "message", is_public: bool = True) -> Request:
        return self.seating.request(
            self.agent,
            role,
            prompt=list(self.chat),
            group=f"{agent_name(self.agent)}, reply {len(self.chat) // 2 + 1}",
            quote=self._quote,
            drop_oldest=True,
            expects_answer=True,
            is_public=is_public,
            beliefs=self.beliefs,
        )
