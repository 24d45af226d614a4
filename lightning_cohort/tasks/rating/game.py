"""A rating table, who is told which cells, and who speaks and hears when."""

import random
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from lightning_cohort.records import Problem
from lightning_cohort.tasks.rating.posterior import posterior_of_rows
from lightning_cohort.toolkit import CohortError, derive_seed

Cell = tuple[int, int]
"""An option and an attribute."""

Briefings = tuple[tuple[Cell, ...], ...]

DELIVERY_RATE = 0.7
_NUMERIC = ("table", "briefings", "turns", "style")


class Family(NamedTuple):
    """One row of the paper's Table 4. `portions` are the ways to count out the private cells."""

    weight: int
    portions: tuple[tuple[int, ...], ...]
    shared: tuple[int, ...]
    rounds: range
    shows_holders: bool = False


FAMILIES = {
    "A": Family(30, ((1, 1, 1, 1),), (3, 4, 5), range(3, 7)),
    "B": Family(15, ((2, 2),), (3, 4, 5), range(3, 6)),
    "C": Family(20, ((8, 4, 4, 4),), (0,), range(3, 7)),
    "D": Family(15, ((6, 6), (7, 5), (8, 4)), (4,), range(4, 9), shows_holders=True),
    "E": Family(20, ((5, 5, 5), (7, 5, 3), (6, 6, 2)), (4,), range(4, 9)),
}


@dataclass(frozen=True)
class Game:
    """A table of ratings, and how it is dealt to the agents.

    `briefings` are each agent's cells. `style` seeds their wording, and the missed messages.
    A game has either a `family` of the paper's or a `layout`. With a layout, every message is
    heard and the agents are told the number of turns.
    """

    options: tuple[str, ...]
    attributes: tuple[str, ...]
    table: tuple[tuple[int, ...], ...]
    briefings: Briefings
    turns: int
    layout: str = ""
    style: int = 0
    family: str = ""

    @staticmethod
    def of(problem: Problem) -> "Game":
        try:
            stored = problem.fields["game"].items()
            return Game(**{k: _restored(v, int if k in _NUMERIC else str) for k, v in stored})
        except (KeyError, TypeError, AttributeError, ValueError):
            raise CohortError(
                "it is no rating-table game. Use {generator: rating_table, split: ...} as the "
                "source, or name another task for it."
            ) from None

    def as_field(self) -> dict[str, Any]:
        """The game as plain data. Checkpoints hash it, so an empty `family` stays left out."""
        return {key: value for key, value in asdict(self).items() if key != "family" or value}

    @cached_property
    def best(self) -> int:
        return max(range(len(self.table)), key=lambda option: sum(self.table[option]))

    @cached_property
    def ratings(self) -> dict[Cell, int]:
        return {(o, a): value for o, row in enumerate(self.table) for a, value in enumerate(row)}

    @property
    def agents(self) -> range:
        return range(len(self.briefings))

    def posterior(self, known: Mapping[Cell, int]) -> tuple[float, ...]:
        sums, unknown = [0] * len(self.options), [len(self.attributes)] * len(self.options)
        for (option, _), value in known.items():
            sums[option] += value
            unknown[option] -= 1
        return posterior_of_rows(tuple(zip(sums, unknown, strict=True)))

    @property
    def shows_holders(self) -> bool:
        return bool(self.family) and FAMILIES[self.family].shows_holders

    def totals(self, known: Mapping[Cell, int]) -> list[int]:
        """Each option's sum, with unknown cells as 0."""
        totals = [0] * len(self.options)
        for (option, _), value in known.items():
            totals[option] += value
        return totals

    def holders(self, cell: Cell) -> list[int]:
        return [agent for agent in self.agents if cell in self.briefings[agent]]

    def misses(self, turn: int, listener: int) -> bool:
        """Whether a listener misses the message of a turn, unless a request in it goes to it."""
        draw = random.Random(derive_seed(self.style, turn, listener)).random()
        return bool(self.family) and draw >= DELIVERY_RATE

    def next_turn(self, turn: int, agent: int) -> int:
        """The agent's first turn after `turn`, which may lie past the game's end."""
        return turn + (agent - turn - 1) % len(self.agents) + 1

    def chance_of_reaching(self, later: int, turn: int) -> float:
        """The probability that turn `later` is played, given `turn` and the range of rounds."""
        if not self.family:
            return float(later < self.turns)
        now, then = turn // len(self.agents), later // len(self.agents)
        possible = [rounds for rounds in FAMILIES[self.family].rounds if rounds > now]
        return sum(rounds > then for rounds in possible) / len(possible)


def _restored(value: Any, kind: type) -> Any:
    """JSON gives lists where a game has tuples, and a data file gives numbers as text."""
    if isinstance(value, list | tuple):
        return tuple(_restored(item, kind) for item in value)
    return kind(value)
