"""A game in progress: who is asked what next, and what follows from a reply."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from lightning_cohort.records import Request, Turn
from lightning_cohort.tasks.rating import prompts
from lightning_cohort.tasks.rating.evidence import Action, Credit, Evidence
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.speech import Answer, Message, Parser
from lightning_cohort.tasks.replies import THINK_CLOSE, answer_text
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.meeting import Meeting, public_message


@dataclass(frozen=True)
class Move:
    """A message, and the state of the evidence before it."""

    before: Evidence
    message: Message

    @cached_property
    def credits(self) -> list[Credit]:
        return self.before.credits(self.message.statements)

    @cached_property
    def action(self) -> Action:
        return self.before.action(self.message)


@dataclass(frozen=True)
class State:
    """It is immutable, so any number of candidate messages can be tried on it."""

    meeting: Meeting
    evidence: Evidence
    parser: Parser
    moves: tuple[Move, ...] = ()

    @staticmethod
    def opening(seating: Seating, parser: Parser) -> "State":
        game, question = Game.of(seating.problem), seating.problem.question
        briefings = [prompts.briefing(question, game, agent) for agent in game.agents]
        return State(Meeting(seating, briefings), Evidence(game), parser)

    @property
    def game(self) -> Game:
        return self.evidence.game

    @property
    def is_over(self) -> bool:
        return len(self.moves) == self.game.turns

    def message_request(self, **options: Any) -> Request:
        instruction = prompts.speak(self.game, len(self.moves))
        return self.meeting.request(self.evidence.speaker, instruction, "message", **options)

    def answer_request(self, agent: int, **options: Any) -> Request:
        return self.meeting.request(agent, prompts.ANSWER, "answer", **options)

    def move(self, turn: Turn) -> Move:
        """Read a message, and note on its turn what each part of it is worth."""
        message = self.parser.message(_without_thinking(turn), self.game)
        if turn.truncated:  # Its last rating may have been cut short, or about to be hedged.
            message.statements = [s for s in message.statements if s.end < len(turn.text)]
        move = Move(self.evidence, message)
        turn.notes["statements"] = [
            {"text": turn.text[s.start : s.end], "start": s.start, "end": s.end} | credit._asdict()
            for s, credit in zip(message.statements, move.credits, strict=True)
        ]
        turn.notes["request"] = {"kind": move.action.kind, "bits": move.action.bits}
        return move

    def after(self, turn: Turn, move: Move | None = None) -> "State":
        move = move or self.move(turn)
        said = (*self.meeting.said, public_message(self.evidence.speaker, turn))
        evidence = self.evidence.after(move.message)
        return State(replace(self.meeting, said=said), evidence, self.parser, (*self.moves, move))

    def answer(self, turn: Turn) -> Answer:
        """Nothing counts in an answer with no choice."""
        return self.parser.answer(_without_thinking(turn), self.game) if turn.answer else Answer()


def _without_thinking(turn: Turn) -> str:
    """The text with its thinking blanked out, so that offsets in it are offsets in the turn."""
    thought = sum(map(len, turn.text.rpartition(THINK_CLOSE)[:2]))
    return " " * thought + answer_text(turn.text, turn.prefill)
