"""Find the columns that hold the label, by what is in them and whatever their names."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from typing import Any

from lightning_cohort.core.errors import CohortError
from lightning_cohort.data.columns import ANSWERS, QUESTIONS
from lightning_cohort.records import PASSAGES, Problem, plain_name
from lightning_cohort.rewards.columns import all_columns
from lightning_cohort.tasks import Task
from lightning_cohort.tasks.base import GradingError, agree_or_false
from lightning_cohort.tasks.qa import accepted_answers
from lightning_cohort.toolkit import standing_alone

_SHARE = 0.8  # The share of rows in which a column must hold the label
_GRADED_ROWS, _GRADED_LENGTH = 20, 200
_LEAST_REPEATS = 10
_OPERATION = re.compile(
    r"[\d)}]\s*(?:[-+*/^x\u00d7\u00f7]|\\times|\\cdot|\\div)\s*[\d({]|\d!|\\binom"
)
_FORMULA = re.compile(r"\\(?:[dt]?frac|sqrt|log|sin|cos|tan|sum|int|gcd)")
_PROSE = (*QUESTIONS, *PASSAGES, "messages", "history")
_ANSWER_MARK = r"(?i:answer(?: is)?|####|\\boxed)[^\w-]*"
_NUMBER = re.compile(r"(?<![\w.])-?\d{1,40}(?:,\d{3})*(?:\.\d{1,40})?(?:/[1-9]\d{0,9})?(?!\w)")


def columns_with_labels(problems: Sequence[Problem], task: Task) -> set[str]:
    """The columns that usually repeat the label, or state one that the prompt does not."""
    labeled = [(problem, labels) for problem in problems if (labels := _labels(problem, task))]
    found = defaultdict(list)
    for problem, labels in labeled:
        is_in_prompt = _mentions(task.prompt(problem), labels)
        for name, value in all_columns(problem).items():
            is_copy = _is_copy(value, labels)
            if value is not None and (is_copy or not is_in_prompt):
                found[name].append(is_copy or _mentions(value, labels))
    stating = {name for name, hits in found.items() if sum(hits) >= _SHARE * len(hits)}
    rows = [problem for problem, _ in labeled]
    others = {name for problem in rows for name in all_columns(problem)} - stating
    return stating | {n for n in others if _is_code(n, rows) or _is_respelling(n, rows, task)}


def columns_stating_labels(
    problems: Sequence[Problem], task: Task, names: Collection[str]
) -> set[str]:
    """The columns among `names` that usually are the label, or state it as a solution does.

    Use this for columns in the prompt, where a passage may rightly mention the label.
    """
    found = defaultdict(list)
    for problem in problems:
        labels = _labels(problem, task)
        for name, value in all_columns(problem).items():
            if labels and plain_name(name) in names and value is not None:
                is_stated = plain_name(name) not in _PROSE and _states(value, labels)
                found[plain_name(name)].append(is_stated or _is_copy(value, labels))
    return {name for name, hits in found.items() if sum(hits) >= _SHARE * len(hits)}


def _labels(problem: Problem, task: Task) -> list[str]:
    """Every accepted answer, also of a label that the recipe drops."""
    named = [value for name, value in problem.row.items() if plain_name(name) in ANSWERS]
    given = [task.label(problem), problem.answer, *([] if problem.label_column else named)]
    return [*filter(None, accepted_answers(given))]


def _numbers(text: str) -> list[Fraction]:
    values = []
    for number in _NUMBER.findall(text):
        top, _, bottom = number.replace(",", "").partition("/")
        value = Fraction(top) / int(bottom or 1)
        if not bottom or value.denominator > 1:  # 84/2 is a task.
            values.append(value)
    return values


def _bare_numbers(texts: Sequence[str]) -> set[Fraction]:
    """The values of those texts that are one number, such as 1,007.0 or $1007."""
    bare = (re.sub(r"^\W*?(?=-?\d)|\W+$", "", text.replace("\\boxed", "")) for text in texts)
    return {number for text in bare if _NUMBER.fullmatch(text) for number in _numbers(text)}


def _is_copy(value: Any, labels: Sequence[str]) -> bool:
    text = str(value).strip()
    is_same_text = text.casefold() in map(str.casefold, labels)
    return is_same_text or bool(_bare_numbers([text]) & _bare_numbers(labels))


def _mentions(value: Any, labels: Sequence[str]) -> bool:
    if standing_alone("|".join(map(re.escape, labels))).search(str(value)):
        return True
    numbers = _bare_numbers(labels)
    return bool(numbers) and not numbers.isdisjoint(_numbers(str(value)))


def _states(value: Any, labels: Sequence[str]) -> bool:
    """Whether a text marks the label as its answer, or works toward it as its last number."""
    text = " ".join(map(str, value)) if isinstance(value, list) else str(value)
    if re.search(rf"{_ANSWER_MARK}(?:{'|'.join(map(re.escape, labels))})(?!\w|[.,]\d)", text):
        return True
    results = re.findall(rf"{_ANSWER_MARK}({_NUMBER.pattern})", text)
    if re.search(r"[^\W\d]|=", text) and not text.rstrip().endswith("?"):
        results += _NUMBER.findall(text)[-1:]
    return bool(_bare_numbers(results) & _bare_numbers(labels))


def _is_code(name: str, problems: Sequence[Problem]) -> bool:
    """Whether each label has one value of the column, as True has "yes", or C has index 2."""
    pairs = {(str(all_columns(p).get(name)), p.answer) for p in problems}
    values, labels = ({pair[side] for pair in pairs} for side in (0, 1))
    commonest = max(Counter(p.answer for p in problems).values())
    has_evidence = min(len(problems) - len(pairs), len(problems) - commonest) >= _LEAST_REPEATS
    return has_evidence and len(pairs) == len(values) == len(labels)


def _is_respelling(name: str, problems: Sequence[Problem], task: Task) -> bool:
    """Whether the task, given the column as the label, reads the same answers from it."""

    def agrees(problem: Problem) -> bool:
        text, label = str(all_columns(problem).get(name)), task.label(problem)
        is_unworked = _OPERATION.search(text) or (str(label).isdigit() and _FORMULA.search(text))
        if is_unworked or text in problem.question:  # The cell states the problem, not its answer.
            return False
        # A task may take its label from other columns, whatever the answer is.
        if not label or len(text) > _GRADED_LENGTH or task.label(replace(problem, answer=None)):
            return False
        with suppress(CohortError, GradingError):
            read = task.label(replace(problem, answer=text))
            return read is not None and agree_or_false(task, read, label)
        return False

    sample = problems[:: math.ceil(len(problems) / _GRADED_ROWS)]
    misses = 0
    for problem in sample:
        misses += not agrees(problem)
        if len(sample) - misses < _SHARE * len(sample):
            return False
    return True
