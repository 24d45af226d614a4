"""Choose among columns that could play one role, and refuse a row in which they disagree."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from lightning_cohort.data.cells import as_label, final_answer, is_filled, label_cell
from lightning_cohort.data.messages import is_chat
from lightning_cohort.data.typed_values import with_values
from lightning_cohort.records import VERL_LABEL

Row = Mapping[str, Any]

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_WORD = re.compile(r"[=\u3040-\u9fff]|[^\s=\u3040-\u9fff]+")  # Chinese has no spaces.
_WORKING_WORDS = 3  # A `solution` with this many words is a worked solution, not a label.


@dataclass
class Choice:
    """The column that plays a role, or "". Its rivals are other columns named like that role."""

    column: str
    rivals: Sequence[str] = ()
    agrees: Callable[[Row, str, str], bool] = lambda row, a, b: row.get(a) == row.get(b)

    def conflict(self, row: Row) -> str | None:
        """The first rival whose cell disagrees with the chosen column's in this row."""
        filled = (name for name in self.rivals if is_filled(label_cell(row, name)))
        return next((name for name in filled if not self.agrees(row, self.column, name)), None)


def choose_question(names: Sequence[str], head: Sequence[Row]) -> Choice:
    """Prefer a chat under `prompt`, as TRL and verl do, or under `messages`, as OpenAI does."""
    chats = [name for name in names if any(_is_open_chat(row.get(name)) for row in head)]
    if "prompt" in chats:
        column = "prompt"
    elif chats:
        column = chats[0]
    elif "prompt" in names and _adds_to("prompt", names[0], head, _is_within):
        column = "prompt"
    else:
        column = names[0]
    joined = ["input"] if column == "instruction" else []
    return Choice(column, [name for name in names if name not in (column, *joined)], _asks_the_same)


def choose_label(names: Sequence[str], head: Sequence[Row]) -> Choice:
    """Prefer `reward_model`, as verl does, and otherwise the first column that is not empty."""
    filled = [name for name in names if any(is_filled(row.get(name)) for row in head)]
    if filled and filled[0] != "solution":  # AGIEval has an empty `answer` beside its `label`.
        names = [filled[0], *(name for name in names if name != filled[0])]
    is_verl = VERL_LABEL in names and _adds_to(VERL_LABEL, names[0], head, _is_same_label)
    column = VERL_LABEL if is_verl else names[0]
    solutions = [str(row["solution"]) for row in head if is_filled(row.get("solution"))]
    is_working = not solutions or any(len(_WORD.findall(x)) >= _WORKING_WORDS for x in solutions)
    working = ["solution"] if is_working else []
    return Choice(column, [name for name in names if name not in (column, *working)], _grades_alike)


def choose_system(names: Sequence[str], head: Sequence[Row]) -> Choice:
    """Choose a column of text. A `system` of numbers or lists may be a system of equations."""
    texts = [n for n in names if all(isinstance(with_values(r.get(n)), str | None) for r in head)]
    return Choice(texts[0], texts[1:]) if texts else Choice("")


def _adds_to(
    name: str, usual: str, head: Sequence[Row], repeats: Callable[[Any, Any], bool]
) -> bool:
    """Whether the column `name` is more than a copy of the column `usual` in some row."""
    cells = ((label_cell(row, name), label_cell(row, usual)) for row in head)
    return any(is_filled(cell) and not repeats(cell, other) for cell, other in cells)


def _asks_the_same(row: Row, column: str, rival: str) -> bool:
    asked, other = row.get(column), row[rival]
    if is_chat(asked) and (column == "prompt" or not (rival == "prompt" or is_chat(other))):
        return True
    # A number is an id, and a chat that ends with its reply is a demonstration.
    is_text = isinstance(other, str) and not _NUMBER.fullmatch(other.strip())
    return not (is_text or _is_open_chat(other)) or _is_within(other, asked)


def _grades_alike(row: Row, column: str, rival: str) -> bool:
    label = label_cell(row, column)
    if column == VERL_LABEL and is_filled(label):
        return True
    other = label_cell(row, rival)
    conclusion = str(other).split()[-1].rstrip(".") if rival == "solution" else other
    return _is_same_label(label, other) or _is_same_label(label, conclusion)


def _is_open_chat(cell: Any) -> bool:
    return is_chat(cell) and cell[-1].get("role") == "user"


def _is_within(part: Any, whole: Any) -> bool:
    return _words(part) in _words(whole)


def _words(cell: Any) -> str:
    if isinstance(cell, list):
        return " ".join(map(_words, cell))
    if isinstance(cell, dict):
        return _words(cell.get("content") or cell.get("text") or cell.get("stem"))
    return "" if cell is None else " ".join(str(cell).split())


def _is_same_label(first: Any, second: Any) -> bool:
    return _label_value(first) == _label_value(second)


def _label_value(cell: Any) -> str | Decimal:
    """Normalize a label, so that 18, 18.0, $18$ and "#### 18" are equal."""
    label = as_label(cell, "", "") if isinstance(cell, list | dict) else cell
    text = final_answer("" if label is None else str(label).strip()).strip("$ ").lower()
    text = re.sub(r"\A\\boxed\{(.*)\}\Z", r"\1", text)
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    return Decimal(text) if _NUMBER.fullmatch(text) else text
