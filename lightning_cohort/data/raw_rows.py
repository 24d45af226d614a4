"""The record in which every reader yields a row, before the row becomes a `Problem`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

CellKind = Literal["comma number", "date", "error"] | None
"""What a cell's text does not show: 2,5 in a table with semicolons, or an Excel date or error."""


class RawRow(NamedTuple):
    """`place`, such as "line 3", is for error messages. `cells` and `kinds` are by column name.

    `header` has all of a table's columns, since a row may lack its last cells.
    """

    place: str
    cells: dict[str, Any]
    kinds: Mapping[str, CellKind] = {}
    header: Sequence[str] = ()


Rows = Iterator[RawRow]


def numbered(rows: Iterable[Any]) -> Rows:
    return (RawRow(f"row {number}", row) for number, row in enumerate(rows, 1))
