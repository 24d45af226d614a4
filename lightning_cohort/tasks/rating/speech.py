"""What can be understood in a message or a private answer. Places are character offsets."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from lightning_cohort.tasks.rating.game import Cell, Game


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


class Stated(NamedTuple):
    """A total, or the number of the option that was chosen."""

    value: int
    start: int
    end: int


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
class Answer:
    choice: Stated | None = None
    totals: dict[int, Stated] = field(default_factory=dict)


class Parser(Protocol):
    """A parser may read a game's names, but not its table of ratings."""

    def message(self, text: str, game: Game) -> Message: ...

    def answer(self, text: str, game: Game) -> Answer: ...
