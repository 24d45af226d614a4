"""What an experiment is made of."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

UNTRAINED = "untrained"
"""The arm that is tested as its recipe starts it."""


class Row(NamedTuple):
    """`team` is a policy or team. Of two cascades, "picked" validated better than "other"."""

    arm: str
    team: str


class Claim(NamedTuple):
    """That one row of the table is above another, in a column."""

    higher: str
    lower: str
    column: str = "greedy"


@dataclass(frozen=True)
class Experiment:
    """
    Attributes:
        arms: The overrides that make each arm from the recipe.
        rates: The learning rates that every arm tries, on its first seed.
        tuned_for: The teams whose mean accuracy on data.val picks the rate.
        models: The small models that it needs.
        columns: Scores as "decoding/set/score", under their headings.
        curves: The rows whose validations are plotted.
        probed: On how many problems `probe` measures the recipe's pair before training.
        smoke: The overrides that make its data small, in a smoke run.
        overrides: For every arm.
    """

    name: str
    recipe: Path
    arms: dict[str, list[str]]
    rates: tuple[float, ...]
    rows: dict[str, Row]
    claims: list[Claim]
    columns: dict[str, str]
    tuned_for: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    curves: tuple[str, ...] = ()
    seeds: tuple[int, ...] = (0, 1, 2)
    probed: int = 0
    smoke: tuple[str, ...] = ()
    overrides: list[str] = field(default_factory=list)
