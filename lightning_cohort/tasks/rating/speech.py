"""What can be understood in a message or a private answer. Places are character offsets."""

from dataclasses import dataclass, field
from typing import NamedTuple

from lightning_cohort.tasks.rating.game import Cell
from lightning_cohort.tasks.rating.mentions import Mention


class Statement(NamedTuple):
    """A stated rating. `anchors` are the offsets of its option, attribute and value."""

    cell: Cell
    value: int
    start: int = 0
    end: int = 0
    anchors: tuple[tuple[int, int], ...] = ()
    is_denied: bool = False


class Ask(NamedTuple):
    """A request for a cell's rating. `agent` is None if it names no one."""

    cell: Cell
    agent: int | None
    start: int = 0
    end: int = 0


@dataclass
class Message:
    statements: list[Statement] = field(default_factory=list)
    asks: list[Ask] = field(default_factory=list)

    def standing(self) -> list[Statement]:
        """What a listener is left with: for each cell, the first statement of its last value."""
        by_cell: dict[Cell, Statement] = {}
        for statement in self.statements:
            earlier = by_cell.get(statement.cell)
            if not statement.is_denied and (earlier is None or earlier.value != statement.value):
                by_cell[statement.cell] = statement
        return [statement for statement in by_cell.values() if abs(statement.value) <= 1]


@dataclass
class Verdict:
    """A private answer. Each total reaches from its option's name to the end of its value."""

    choice: Mention | None = None
    totals: dict[int, Mention] = field(default_factory=dict)
