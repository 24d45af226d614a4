"""Numbers in text files. Labels and prompts keep them as typed, and reward functions get values."""

import json
import re
from collections.abc import Iterable
from typing import Any

_VALUE = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?|true|false|", re.I | re.A)


class AsTyped(str):
    """The text of a number or a truth value. In a table's column of those, it may be empty."""

    __slots__ = ()


def with_values(cell: Any) -> Any:
    """The cell with a number, a bool or None in place of each `AsTyped` in it."""
    if isinstance(cell, dict):
        return {key: with_values(item) for key, item in cell.items()}
    if isinstance(cell, list):
        return [*map(with_values, cell)]
    try:
        return json.loads(cell.lower() or "null") if isinstance(cell, AsTyped) else cell
    except ValueError:  # Python refuses integers of thousands of digits.
        return cell


def columns_of_values(rows: Iterable[dict[str, str]], has_decimal_commas: bool) -> set[str]:
    """A table has no types, so a column counts if these rows have only such values in it.

    Beside decimal commas, 1.200 may be a thousand and two hundred, and so stays text.
    """
    cells = [item for row in rows for item in row.items() if item[1]]
    texts = {k for k, cell in cells if not _is_value(cell) or (has_decimal_commas and "." in cell)}
    return {name for name, _ in cells} - texts


def marked(row: dict[str, str], columns: set[str]) -> dict[str, str]:
    return {k: AsTyped(v) if k in columns and _is_value(v) else v for k, v in row.items()}


def _is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))
