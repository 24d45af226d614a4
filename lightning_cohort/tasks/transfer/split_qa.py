"""SplitQA: a question whose documents are split among agents, so that none can answer alone."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, NamedTuple

from annotated_types import Ge
from pydantic import PositiveInt

from lightning_cohort.records import PASSAGES, Answer, Episode, Generate, Problem, Turn
from lightning_cohort.tasks.documents.game import ANSWER, SPEAK, DocumentGame
from lightning_cohort.tasks.documents.layouts import dealt_hands, plain_hands
from lightning_cohort.tasks.replies import enclosed, stated
from lightning_cohort.tasks.teams import measures
from lightning_cohort.tasks.teams.base import Seating
from lightning_cohort.tasks.teams.meeting import accuracy, answered, discuss, poll
from lightning_cohort.tasks.transfer.base import TransferTask
from lightning_cohort.toolkit import require, validated


class _Spelling(NamedTuple):
    text: str


@validated
@dataclass(kw_only=True)
class SplitQATask(TransferTask):
    """A question that needs documents of more than one agent's.

    Args:
        agents: How many agents divide the documents.
        rounds: How many times each agent speaks.
        team_vote: Score the agents' commonest answer, and not each agent's. A tie is wrong.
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
        return max(self.opening(Seating(problem, ())).briefings, key=len)

    def label(self, problem: Problem) -> str | None:
        require(problem.answer, "it has no answer.")
        return Answer(_normalize(problem.answer or ""), _Spelling(self.spelled_label(problem)))

    def spelled_label(self, problem: Problem) -> str:
        """The label as the data has it, with its capitals and articles."""
        spelling = Answer.context_of(problem.answer, _Spelling)
        return spelling.text if spelling else str(problem.answer)

    def extract(self, text: str, problem: Problem) -> str | None:
        return _normalize(_marked(text, finished=True) or text) or None

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return _normalize(_marked(text, finished=False)) or None

    def play_games(self, seatings: Sequence[Seating], generate: Generate) -> list[Episode]:
        games = [self.opening(seating) for seating in seatings]
        discuss(games, generate, self.rounds, SPEAK)
        answers = poll(games, generate, ANSWER)
        return [
            game.episode(self.game_scores(game, own))
            for game, own in zip(games, answers, strict=True)
        ]

    def opening(self, seating: Seating) -> DocumentGame:
        """A game before its first message."""
        problem = seating.problem
        for name in filter(PASSAGES.__contains__, problem.prompt_columns[1:]):
            require(
                not problem.question.startswith(str(problem.fields.get(name)).strip()),
                f"the text under '{name}' would open the question, where every agent would read "
                "it. Set `columns: {question: question}`, with the name of your question's column. "
                f"If all are to read it, give a template there that opens with {{{name}}}.",
            )
        if (hands := plain_hands(problem)) is None:
            hands = dealt_hands(problem, self.agents, self.distractors_apart, seating.random())
        else:
            require(
                len(hands) == self.agents,
                f"its documents are for {len(hands)} agent(s), and SplitQATask has {self.agents}. "
                "Give one text or list of texts for each agent, or set the task's `agents`.",
            )
            require(
                not self.distractors_apart,
                "its documents are dealt already, so remove the task's `distractors_apart`.",
            )
        return DocumentGame.opening(seating, hands)

    def game_scores(self, game: DocumentGame, answers: Sequence[Turn]) -> dict[str, float]:
        """The scores of a finished game, given each agent's private answer."""
        label = game.seating.problem.answer or ""
        return {
            "accuracy": (measures.team_vote if self.team_vote else accuracy)(answers, label),
            "f1": fmean(_f1(turn.answer or "", label) for turn in answers),
            "answered": answered(answers),
            **measures.disclosure(game),
            **measures.ended(game),
        }


def _marked(text: str, finished: bool) -> str:
    text = re.sub(r"\b([A-Z])\.(?= )", r"\1", text).replace("~", " ")  # An initial ends nothing.
    return enclosed(text) or next(stated(text, finished, line_marks=False), "")


def _normalize(answer: str) -> str:
    """Remove letter case, punctuation and articles, as HotpotQA's grader does. "A" alone stays."""
    words = re.sub(r"\\[a-z]+|[^\w\s]|_", "", answer.lower()).split()
    return " ".join([word for word in words if word not in ("a", "an", "the")] or words)


def _f1(answer: str, label: str) -> float:
    if answer == label or {answer, label} & {"yes", "no"}:
        return float(answer == label)
    ours, theirs = Counter(answer.split()), Counter(label.split())
    return 2 * (ours & theirs).total() / (ours.total() + theirs.total())
