"""Numbers in text files: prompts and labels keep their text, and reward functions get values."""

import json
import re
from collections.abc import Sequence
from typing import Any

from lightning_cohort.core.describe import map_text
from lightning_cohort.data.raw_rows import RawRow

_VALUE = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?|true|false|", re.I | re.A)
_INTEGER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})")


class AsTyped(str):
    """The text of a number or a bool, such as 1.50, or an empty cell in a column of those.

    `Problem.fields` keeps this class, so that reward functions still get numbers from a problem
    whose fields the user has edited.
    """

    __slots__ = ()


def with_values(cell: Any) -> Any:
    """The cell with a number, a bool or None in place of each `AsTyped` in it."""
    return map_text(cell, _value, AsTyped)


def _value(text: str) -> Any:
    if _INTEGER.fullmatch(text):  # The commonest case, in a fifth of the time of `json.loads`
        return int(text)
    try:
        return json.loads(text.lower() or "null")
    except ValueError:  # Python refuses integers of thousands of digits.
        return str(text)


def columns_of_values(rows: Sequence[RawRow], decimal: str | None) -> set[str]:
    """The columns of a CSV file or workbook that hold only numbers and bools in these rows.

    In a table with decimal commas, 1.200 may mean 1200, so its column stays text.
    """
    has_commas = decimal == "," or any("comma number" in row.kinds.values() for row in rows)
    cells = [item for row in rows for item in row.cells.items() if item[1]]
    texts = {k for k, cell in cells if not _VALUE.fullmatch(cell) or (has_commas and "." in cell)}
    return {name for name, _ in cells} - texts


def marked(row: dict[str, str], columns: set[str]) -> dict[str, str]:
    """The row with the numbers and bools of `columns` as `AsTyped`."""
    return {k: AsTyped(v) if k in columns and _VALUE.fullmatch(v) else v for k, v in row.items()}
