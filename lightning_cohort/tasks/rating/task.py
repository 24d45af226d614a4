"""The rating-table game as a task that any policy can be scored on."""

from collections.abc import Sequence
from dataclasses import dataclass

from lightning_cohort.records import Episode, Generate, Problem, Turn
from lightning_cohort.tasks.rating.extractor import extraction_request, has_rating, with_extracted
from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.parser import RuleParser
from lightning_cohort.tasks.rating.prompts import FINAL_ANSWER
from lightning_cohort.tasks.rating.scores import game_scores
from lightning_cohort.tasks.rating.state import Move, State, spoken_text
from lightning_cohort.tasks.replies import answer_text
from lightning_cohort.tasks.teams.base import Seating, TeamTask
from lightning_cohort.tasks.teams.meeting import poll
from lightning_cohort.toolkit import fingerprint, validated


@validated
@dataclass(kw_only=True, eq=False)
class RatingTableTask(TeamTask):
    """Agents who each know a part of a table exchange messages, and pick its best row.

    Args:
        extractor: An assistant that finds statements that the rule-based parser misses.
    """

    extractor: str | None = None

    parser = RuleParser()

    def assistants(self) -> Sequence[str]:
        return [self.extractor] if self.extractor else []

    def prompt(self, problem: Problem) -> str:
        return max(State.opening(Seating(problem, ()), self.parser).meeting.briefings, key=len)

    def extract(self, text: str, problem: Problem) -> str | None:
        game = Game.of(problem)
        choice = self.parser.answer(text, game).choice
        return None if choice is None else game.options[choice.value]

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        sentences = text[: max(text.rfind("."), text.rfind("\n")) + 1]
        return self.extract(sentences, problem) if sentences else None

    def play_games(self, seatings: Sequence[Seating], generate: Generate) -> list[Episode]:
        states = [State.opening(seating, self.parser) for seating in seatings]
        while going := [n for n, state in enumerate(states) if not state.is_over]:
            replies = generate([states[n].message_request() for n in going])
            spoken = [(states[n], turn) for n, [turn] in zip(going, replies, strict=True)]
            moves = self.read_moves(spoken, generate)
            for n, (state, turn) in zip(going, spoken, strict=True):
                states[n] = state.after(turn, moves[turn])
        answers = poll([state.meeting for state in states], generate, FINAL_ANSWER)
        return [
            state.meeting.episode(game_scores(state, own))
            for state, own in zip(states, answers, strict=True)
        ]

    def read_moves(
        self, spoken: Sequence[tuple[State, Turn]], generate: Generate
    ) -> dict[Turn, Move]:
        """Parse messages. A scripted one, or one with no rating in it, needs no extractor."""
        texts = {turn: spoken_text(turn) for _, turn in spoken}
        messages = {turn: self.parser.message(texts[turn], state.game) for state, turn in spoken}
        if self.extractor:
            asked = [
                (state, turn)
                for state, turn in spoken
                if not turn.demonstration and has_rating(texts[turn], state.game)
            ]
            requests = [
                extraction_request(self.extractor, texts[turn], s.meeting.seating.problem, s.game)
                for s, turn in asked
            ]
            for (state, turn), [reply] in zip(asked, generate(requests), strict=True):
                found = turn.notes["extraction"] = answer_text(reply.text, reply.prefill)
                messages[turn] = with_extracted(messages[turn], texts[turn], found, state.game)
        return {turn: state.move(turn, messages[turn]) for state, turn in spoken}

    def cluster_of(self, problem: Problem) -> str | None:
        """Games that deal the same table count as one problem."""
        return fingerprint(problem.fields["game"]["table"])
