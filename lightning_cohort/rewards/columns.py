"""The columns that reward functions and environments are given."""

import re
from collections.abc import Collection
from typing import Any

from lightning_cohort.data.cells import parsed_structure
from lightning_cohort.data.columns import QUESTIONS
from lightning_cohort.data.completions import COMPLETION
from lightning_cohort.data.messages import last_role
from lightning_cohort.records import Problem, plain_name
from lightning_cohort.tasks import Task

_LABEL_WORDS = re.compile(
    "answer|solution|label|target|gold|truth|reference|expected|correct|output|response|completion"
    "|rationale|explanation|reasoning|result|reward|chosen|alias|equation|formula|extra_?info"
    "|(?<![a-z])(?:ans|sol|gt|y|cot|tests?|code|proof|program|steps)(?![a-z])"
)


def all_columns(problem: Problem) -> dict[str, Any]:
    """The problem's row, or its fields, question and answer if it was not read from a row."""
    if problem.row:
        return problem.row
    question = problem.dialogue if len(problem.dialogue) > 1 else problem.question
    label = {} if problem.answer is None else {"answer": problem.answer}
    return problem.fields | {"question": question} | label


def without_labels(
    problem: Problem, task: Task, label_columns: Collection[str] = ()
) -> dict[str, Any]:
    """The columns for a label-free method: the question, and others that suggest no label."""
    shown = task.hide(problem).fields

    def is_safe(name: str, value: Any) -> bool:
        plain = plain_name(name)
        if plain == problem.label_column or last_role(parsed_structure(value)) == "assistant":
            return False
        if (key := name if name in shown else plain) in shown:
            is_whole = repr(shown[key]) == repr(problem.fields.get(key))
            return is_whole and name not in label_columns and not _LABEL_WORDS.search(plain)
        if plain not in problem.prompt_columns and value == problem.fields.get(COMPLETION, ()):
            return False
        return plain in (*QUESTIONS, "messages") or str(value).strip() == problem.question

    return {name: value for name, value in all_columns(problem).items() if is_safe(name, value)}
