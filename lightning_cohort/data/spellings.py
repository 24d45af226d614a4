"""Normalize a row's column names, and resolve those that collide, such as `Answer` and `answer`."""

from collections.abc import Collection, Mapping
from typing import Any

from lightning_cohort.core.errors import require
from lightning_cohort.data.cells import is_filled
from lightning_cohort.records import plain_name


class Spellings:
    """`named` are the columns that the recipe names, and `usual` those that are read by default."""

    def __init__(self, named: Collection[str], usual: Collection[str]) -> None:
        self._named = {*named}
        self._read = {*usual, *map(plain_name, named)}

    def plain_row(self, given: Mapping[Any, Any], where: str) -> dict[str, Any]:
        row = {plain_name(name): cell for name, cell in given.items()}
        if len(row) == len(given):
            return row
        spellings: dict[str, list[Any]] = {}
        for name in given:
            spellings.setdefault(plain_name(name), []).append(name)
        for plain, names in spellings.items():
            names = [name for name in names if name in self._named] or names
            first, *others = [name for name in names if is_filled(given[name])] or names
            row[plain] = given[first]
            differing = [name for name in others if repr(given[name]) != repr(given[first])]
            for other in differing:
                require(
                    plain not in self._read,
                    f"{where}: '{first}' and '{other}' differ, and are both read as '{plain}'. "
                    "Rename one, or name just one under `columns`, spelled as the data has it.",
                )
                row[str(first)] = given[first]
                row[str(other)] = given[other]
        return row
