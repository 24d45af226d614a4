"""A game in progress: who is asked what next, and what follows from a reply."""

from dataclasses import dataclass, replace
from typing import Any

from lightning_cohort.records import Request, Turn
from lightning_cohort.tasks.rating import prompts
from lightning_cohort.tasks.rating.credit import Action, Credit, action_credit, statement_credits
from lightning_cohort.tasks.rating.evidence import Evidence
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.parser import RuleParser
from lightning_cohort.tasks.rating.speech import Message, Verdict
from lightning_cohort.tasks.replies import THINK_CLOSE, answer_text
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.meeting import Meeting, agent_name, public_message


@dataclass(frozen=True)
class Move:
    """A message, the evidence before it, and what its statements and its action earn."""

    before: Evidence
    message: Message
    credits: list[Credit]
    action: Action


@dataclass(frozen=True)
class State:
    """A game between two messages. Immutable, so that many candidate messages can be tried."""

    meeting: Meeting
    evidence: Evidence
    parser: RuleParser
    moves: tuple[Move, ...] = ()

    @staticmethod
    def opening(seating: Seating, parser: RuleParser) -> "State":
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
        instruction = prompts.speak(self.evidence)
        return self.meeting.request(self.evidence.speaker, instruction, "message", **options)

    def answer_request(self, agent: int, **options: Any) -> Request:
        if self.is_over:
            return self.meeting.request(agent, prompts.FINAL_ANSWER, "answer", **options)
        return self.meeting.request(agent, prompts.ANSWER, "answer so far", **options)

    def move(self, turn: Turn, message: Message | None = None) -> Move:
        """Parse a turn unless `message` is given, and put each part's reward in `turn.notes`."""
        message = message or self.parser.message(spoken_text(turn), self.game)
        if turn.truncated:  # Its last rating may have been cut short, or about to be hedged.
            message.statements = [s for s in message.statements if s.end < len(turn.text)]
        credits = statement_credits(self.evidence, message)
        action = action_credit(self.evidence, message)
        turn.notes["statements"] = [
            {"text": turn.text[s.start : s.end], "start": s.start, "end": s.end} | credit._asdict()
            for s, credit in zip(message.statements, credits, strict=True)
        ]
        turn.notes["request"] = {
            "kind": action.kind,
            "to": action.request and agent_name(action.request.holder),
            "bits": action.bits,
            "leaves_pending": action.leaves_pending,
            "reward": action.reward,
        }
        return Move(self.evidence, message, credits, action)

    def after(self, turn: Turn, move: Move | None = None) -> "State":
        move, evidence = move or self.move(turn), self.evidence
        listeners = evidence.listeners(move.message)
        turn.notes["heard_by"] = [agent_name(agent) for agent in listeners]
        missed = {*self.game.agents} - {*listeners, evidence.speaker}
        meeting = replace(
            self.meeting,
            said=(*self.meeting.said, public_message(evidence.speaker, turn)),
            turns=[*self.meeting.turns, turn],
            missed=self.meeting.missed | {(evidence.turn, agent) for agent in missed},
        )
        return State(meeting, evidence.after(move.message), self.parser, (*self.moves, move))

    def answer(self, turn: Turn) -> Verdict:
        """Parse a private answer. Its choice counts only if `turn.answer` is set too."""
        answer = self.parser.answer(spoken_text(turn), self.game)
        whole = {
            k: t for k, t in answer.totals.items() if not turn.truncated or t.end < len(turn.text)
        }
        return Verdict(answer.choice if turn.answer else None, whole)


def spoken_text(turn: Turn) -> str:
    """The text with its thinking blanked out, so that offsets in it are offsets in the turn."""
    thought = sum(map(len, turn.text.rpartition(THINK_CLOSE)[:2]))
    return " " * thought + answer_text(turn.text, turn.prefill)
