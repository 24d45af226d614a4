"""One agent's side of a conversation that is kept as chat messages."""

from dataclasses import dataclass, field

from lightning_cohort.core.chats import Chat, assistant, user
from lightning_cohort.records import Request, Turn
from lightning_cohort.tasks.replies import said
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.meeting import agent_name


@dataclass
class Dialogue:
    seating: Seating
    agent: int
    chat: Chat = field(default_factory=list)
    beliefs: list[str] = field(default_factory=list)
    _quote: str = ""

    def hear(self, text: str, quote: str | None = None) -> None:
        """Texts that follow each other make one message, since chat templates need turns.

        If the chat outgrows the context, `quote` may lose its middle. By default that is the
        whole text, unless it is the first.
        """
        self._quote = (text if self.chat else "") if quote is None else quote
        is_users_turn = not self.chat or self.chat[-1]["role"] == "assistant"
        self.chat += [user(text if is_users_turn else f"{self.chat.pop()['content']}\n\n{text}")]

    def say(self, turn: Turn) -> None:
        self.chat += [assistant(said(turn))]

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
