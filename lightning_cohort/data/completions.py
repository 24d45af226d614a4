"""Read the reply that a row gives for supervised training.

A completion stays in `Problem.fields` as the data has it. Only a run that uses it reads it, so its
faults stop no other method.
"""

from typing import Any

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.escapes import lost_command
from lightning_cohort.data.cells import as_text, is_filled, parsed_structure
from lightning_cohort.data.messages import from_chat, is_chat, reply_text, split_reply
from lightning_cohort.records import Problem, Request
from lightning_cohort.tasks.replies import THINK_OPEN

COMPLETION = "completion"


class DateOrError(str):
    """A workbook's cell that Excel holds as a date or an error, and not as the text typed."""

    __slots__ = ()


def has_completion(problem: Problem) -> bool:
    return is_filled(_cell(problem)[1])


def completion_of(problem: Problem, prefill: str = "") -> str:
    """The text of a problem's completion. A missing or faulty one raises `CohortError`.

    Args:
        prefill: The start of the reply that the prompt already holds, as `Turn.prefill` has it.
            Where the completion opens with it too, it is not repeated.
    """
    text = _whole_text(problem)
    prefix = prefill.removeprefix(THINK_OPEN)
    for opening in filter(None, (prefill.removesuffix(prefix), prefix.strip())):
        if text.lstrip().startswith(opening):
            text = text.lstrip().removeprefix(opening)
    # After a prefix such as "Answer:", a leading space is a part of the reply.
    return text.rstrip() if prefix[-1:].strip() else text.strip()


def completion_request(policy: str, problem: Problem, prefill: str = "") -> Request:
    """A request whose reply is the problem's completion, as a demonstration."""
    text = completion_of(problem, prefill)
    return Request(policy, problem, demonstration=text, expects_answer=False)


def _cell(problem: Problem) -> tuple[str, Any]:
    """The completion's column and cell. A whole chat may stand beside a question in text."""
    if COMPLETION not in problem.fields:
        _, reply = split_reply(chat := parsed_structure(problem.fields.get("messages")))
        if reply:
            return "messages", chat
    return COMPLETION, parsed_structure(problem.fields.get(COMPLETION))


def _whole_text(problem: Problem) -> str:
    where, (column, cell) = problem.id, _cell(problem)
    require(
        not isinstance(cell, DateOrError),
        f"{where} has the date, time or error {cell} as its completion. Excel turns entries such "
        "as 1/2 and =A into those. Format the column as text, and type it again.",
    )
    if is_chat(cell):
        asked, reply = split_reply(cell)
        if reply:
            _require_same_question(problem, asked, column)
        cell = reply_text(reply or cell, where, column)
    if not is_filled(cell) and column == COMPLETION and COMPLETION not in problem.fields:
        raise CohortError(
            f"{where} has no completion. Put the reply to learn in a column called `completion`, "
            "or name its column under columns.completion, or give `messages` that end with it."
        )
    text = as_text(cell, where, column)
    if text is None:
        raise CohortError(f"{where} has an empty completion. Fill in or remove the row.")
    if command := lost_command(str(cell)):
        raise CohortError(
            f"{where} has {command} with a single backslash in its completion, which JSON and "
            f"Python read as a control character. Double each backslash, as in \\{command}."
        )
    return str(cell).replace("\r\n", "\n")


def _require_same_question(problem: Problem, asked: Any, column: str) -> None:
    """The last reply of a chat may not answer the question that another column gave."""
    question, system, history = from_chat(asked, problem.id, column)
    own = problem.question, problem.system, list(problem.history)
    require(
        (as_text(question, problem.id, column), system, history) == own,
        f"{problem.id} has a chat under '{column}' that asks more or other than the row's "
        f"question. To train on that chat, set `columns: {{question: {column}}}` beside the "
        "path, or remove the other question column.",
    )
