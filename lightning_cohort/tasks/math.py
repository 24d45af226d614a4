"""Mathematical answers, compared by value."""

from dataclasses import dataclass
from functools import partial

from lightning_cohort.core.errors import require
from lightning_cohort.records import Problem, Turn
from lightning_cohort.tasks.base import GradingError, Task, agree_or_false
from lightning_cohort.tasks.math_text import (
    is_prose,
    is_unworked,
    is_value,
    marked_answer,
    mentions,
    plain_number,
    plain_words,
    tidy,
    unmarked_answer,
)
from lightning_cohort.tasks.replies import answer_text
from lightning_cohort.tasks.verifier import Verifier
from lightning_cohort.tasks.withholding import WITHHELD, withhold


@dataclass(kw_only=True)
class MathTask(Task):
    """A number, expression, equation, set, interval or matrix.

    Args:
        instruction: Added after each question. Empty for none.
        time_limit: Seconds allowed for reading one answer or comparing two.
    """

    instruction: str = "Reason step by step, and put your final answer in \\boxed{}."
    time_limit: float = 5.0

    def __post_init__(self) -> None:
        require(self.time_limit > 0, "MathTask's time_limit must be above 0.")
        self._verifier = Verifier(self.time_limit)

    def prompt(self, problem: Problem) -> str:
        return f"{problem.question}\n\n{self.instruction}".strip()

    def data_warning(self, problem: Problem) -> str | None:
        if problem.fields.get("choices") or problem.fields.get("options"):
            return "has options, which MathTask does not show. For those, use ChoiceTask."
        return None

    def extract(self, text: str, problem: Problem) -> str | None:
        marked = marked_answer(text)
        return self._if_worked(unmarked_answer(text) if marked is None else marked, problem)

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return self._if_worked(marked_answer(text, finished=False), problem)

    def label(self, problem: Problem) -> str | None:
        if problem.answer is None:
            return None
        try:
            return self._if_readable(marked_answer(problem.answer) or tidy(problem.answer))
        except GradingError:
            return None

    def matches(self, answer: str, label: str) -> bool:
        if answer == label:
            return True
        if plain_words(answer) and plain_words(label):
            return plain_words(answer) == plain_words(label)
        first, second = plain_number(answer), plain_number(label)
        # A decimal may be a rounding of a ratio, which is for the verifier to judge.
        both = answer + label
        if first is None or second is None or (first != second and "." in both and "/" in both):
            return self._verifier.matches(answer, label)
        return first == second

    def withhold(self, turn: Turn, problem: Problem) -> str:
        text = answer_text(turn.text, turn.prefill)
        # A reply that was cut off after its conclusion has no answer, but would still give it away.
        answer = turn.answer or marked_answer(text) or None
        is_answer = partial(agree_or_false, self, answer or "")
        return withhold(text, answer, partial(mentions, is_answer=is_answer), is_value)

    def _is_marked(self, text: str, problem: Problem) -> bool:
        return bool(marked_answer(text))

    def _if_worked(self, answer: str | None, problem: Problem) -> str | None:
        return (
            None if answer and is_unworked(answer, problem.question) else self._if_readable(answer)
        )

    def _if_readable(self, answer: str | None) -> str | None:
        if not answer or is_prose(answer) or WITHHELD in answer:
            return None
        return answer if plain_number(answer) is not None or self._verifier.parses(answer) else None
