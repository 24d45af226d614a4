"""Mathematical answers, compared by value."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Annotated

from annotated_types import Ge, Lt
from pydantic import PositiveFloat

from lightning_cohort.records import Answer, Problem, Turn
from lightning_cohort.tasks.base import Task, Vote, agree_or_false
from lightning_cohort.tasks.math import copies, extraction, spelling
from lightning_cohort.tasks.math.extraction import marked_answer
from lightning_cohort.tasks.math.verifier import Verifier
from lightning_cohort.tasks.replies import answer_text
from lightning_cohort.tasks.tool_settings import ToolSettings
from lightning_cohort.tasks.withholding import WITHHELD, withhold
from lightning_cohort.toolkit import standing_alone, validated

_WORDS = re.compile(r"\A[^=+^]*?(?:[^\W\d_]{3}|[^\W\x00-\u04ff]|\Ano\Z)[^=+^]*\Z", re.IGNORECASE)
_NAME_OR_DEGREES = re.compile(r"^.*(?:=|\\approx)|\^\{?\\circ\}?")


@validated
@dataclass(kw_only=True)
class MathTask(ToolSettings, Task):
    """A number, expression, equation, set, interval or matrix.

    Args:
        instruction: Added after each question. Empty for none.
        time_limit: Seconds allowed for reading one answer or comparing two.
        relative_tolerance: A number is also right if it is within this share of the label, as
            0.05 is for SciBench.
    """

    instruction: str = "Reason step by step, and put your final answer in \\boxed{}."
    time_limit: PositiveFloat = 5.0
    relative_tolerance: Annotated[float, Ge(0), Lt(1)] | None = None

    def __post_init__(self) -> None:
        self._verifier = Verifier(self.time_limit)

    def prompt(self, problem: Problem) -> str:
        return f"{problem.question}\n\n{self.instruction}".strip()

    def data_warnings(self, problems: Sequence[Problem]) -> Iterator[str]:
        if problems[0].fields.get("choices") or problems[0].fields.get("options"):
            yield "has options, which MathTask does not show. For those, use ChoiceTask."
        yield from self._label_warnings(problems)

    def _label_warnings(self, problems: Sequence[Problem]) -> Iterator[str]:
        labels = list(islice((p.answer for p in problems if p.answer is not None), 5000))
        words = [label for label in labels if _WORDS.search(label) and "\\" not in label]
        # "12 apples" and a worked solution do give a number.
        words = [label for label in words if not re.match(r"\W*\d", marked_answer(label) or label)]
        if 2 * len(words) > len(labels):
            yield (
                f"has labels that are mostly words, such as {words[0][:40]!r}, which MathTask "
                "grades poorly. For short answers in words, set model.task to QATask."
            )

    def extract(self, text: str, problem: Problem) -> str | None:
        marked = marked_answer(text)
        answer = extraction.unmarked_answer(text, problem.question) if marked is None else marked
        return self._if_worked(answer, problem)

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        return self._if_worked(marked_answer(text, finished=False), problem)

    def label(self, problem: Problem) -> str | None:
        if problem.answer is None:
            return None
        # A reference solution does not guess, so its "or" separates the items of a list.
        solution = re.sub(r"\bor(?=[ $]{0,4}\\boxed)", "and", problem.answer)
        label = marked_answer(solution) or problem.answer[: extraction.MAX_LENGTH + 1]
        return self._if_readable(extraction.tidy(label))

    def matches(self, answer: str, label: str) -> bool:
        """A comparison that fails or times out is false, or a policy could learn to provoke it."""
        copy = Answer.context_of(answer, copies.Copy)
        if copy and not copy.is_written_as(label):
            return False
        if spelling.differ_in_unit(answer, label):
            return False
        if (words := spelling.plain_words(answer)) and spelling.plain_words(label):
            return words == spelling.plain_words(label)
        if (time := spelling.clock_time(answer)) and (other := spelling.clock_time(label)):
            return time[:2] == other[:2] and {time[2], other[2]} != {"a", "p"}
        answer, label = spelling.canonical(answer), spelling.canonical(label)
        if spelling.without_spaces(answer) == spelling.without_spaces(label):
            return True
        if self.relative_tolerance:
            given, right = (_NAME_OR_DEGREES.sub("", text) for text in (answer, label))
            readings = {given, given.replace("\\%", "")}
            if any(self._verifier.is_near(x, right, self.relative_tolerance) for x in readings):
                return True
        ours, theirs = spelling.plain_integers(answer), spelling.plain_integers(label)
        # The parser is slow on brackets, and takes 1, 1, 2 and 1, 2, 2 for the same set.
        if ours and theirs and ours != theirs and len(ours) == len(theirs):
            return False
        some, others = spelling.plain_ratios(answer), spelling.plain_ratios(label)
        if some and others and some != others:
            return False
        first, second = spelling.plain_number(answer), spelling.plain_number(label)
        # A decimal may be a rounding of a ratio, which is for the verifier to judge.
        both = answer + label
        if first is None or second is None or (first != second and "." in both and "/" in both):
            return self._verifier.matches(answer, label)
        return first == second

    def pool(self, answers: Sequence[str | None]) -> Counter[str]:
        """A copy of the question does not vote, or policies could agree by copying."""
        return super().pool([x for x in answers if not Answer.context_of(x, copies.Copy)])

    def tally(self, answers: Sequence[str | None]) -> Vote:
        """A copy counts for its value, which wins only if some reply has worked it out."""
        vote = super().tally([answer and str(answer) for answer in answers])
        if vote.answer is None:
            return vote
        for worked, count in self.pool(answers).most_common():
            if worked == vote.answer or agree_or_false(self, worked, vote.answer):
                return Vote(worked, count / len(answers))
        return Vote(None, 0.0)

    def withhold(self, turn: Turn, problem: Problem) -> str:
        text = answer_text(turn.text, turn.prefill)
        # A reply that was cut off after its conclusion has no answer, but would still give it away.
        answer = turn.answer or marked_answer(text) or None
        items = re.split(r"[,;]", spelling.canonical(answer or ""))[:20]
        items = [item.strip(" ()[]").removeprefix("\\{").removesuffix("\\}") for item in items]
        parts = {answer or "", *items} - {""}
        patterns = [standing_alone(spelling.in_prose(item)) for item in items if item]

        def is_answer(value: str) -> bool:
            return any(self.agree(part, value) for part in parts)

        mentions = partial(extraction.mentions, is_answer=is_answer)
        return withhold(text, answer, patterns, mentions, extraction.is_value)

    def has_marked_answer(self, text: str, problem: Problem) -> bool:
        return bool(marked_answer(text))

    def _if_worked(self, answer: str | None, problem: Problem) -> str | None:
        """None for arithmetic left undone. A copy of the question gets a `Copy` context."""
        answer = self._if_readable(answer)
        question = problem.question
        if answer is None:
            return None
        value = copies.without_asked_name(answer, question)
        is_unworked = extraction.is_unworked(value, question)
        copy = None if is_unworked else copies.as_copy(value, question, self._verifier)
        if not (is_unworked or copy):
            return value
        return answer if copies.is_offered(answer, question) else copy

    def _if_readable(self, answer: str | None) -> str | None:
        """None for prose or an overlong answer. An unparsable one is kept, and compared as text."""
        if not answer or len(answer) > extraction.MAX_LENGTH or WITHHELD in answer:
            return None
        value = spelling.canonical(answer)
        if spelling.plain_number(value) is not None or spelling.plain_integers(value):
            return answer
        if extraction.is_prose(value) or not re.search(r"[^\W_]", value):
            return None
        is_evaluable = spelling.plain_ratios(value) or self._verifier.can_evaluate(value)
        return answer if is_evaluable else None
