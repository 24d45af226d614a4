"""The exact chance that each option is the best, given some cells of its table."""

from collections.abc import Sequence
from functools import cache, lru_cache
from itertools import accumulate

from lightning_cohort.toolkit import require

Row = tuple[int, int]
"""The sum of a row's known cells, and how many are unknown. Nothing else about it matters."""


def posterior(table: Sequence[Sequence[int | None]]) -> list[float]:
    """P(each row has the highest sum), where None is an unknown cell among -1, 0 and +1.

    The prior is uniform over the tables with one best row. Evidence that fits none of those gives
    a uniform posterior.
    """
    require(
        table and all(cell in (-1, 0, 1, None) for row in table for cell in row),
        "A table needs rows, whose cells are -1, 0, 1 or None.",
    )
    rows = [(sum(cell or 0 for cell in row), sum(cell is None for cell in row)) for row in table]
    return list(posterior_of_rows(tuple(rows)))


@lru_cache(maxsize=1 << 16)
def posterior_of_rows(rows: tuple[Row, ...]) -> tuple[float, ...]:
    """P(y | K) is proportional to the sum over s of Pr(S_y = s) times each other's Pr(S_o < s)."""
    wins = []
    for y, (known, unknown) in enumerate(rows):
        tables = 0
        for total, ways in enumerate(_ways(unknown), known - unknown):
            for other, (its_known, its_unknown) in enumerate(rows):
                if other != y:
                    below = _ways_below(its_unknown)
                    ways *= below[max(0, min(total - its_known + its_unknown, len(below) - 1))]
            tables += ways
        wins.append(tables)
    whole = sum(wins)
    return tuple(count / whole if whole else 1 / len(rows) for count in wins)


@cache
def _ways(cells: int) -> tuple[int, ...]:
    """In how many ways the cells add up to each of -cells ... +cells."""
    if not cells:
        return (1,)
    fewer = (0, 0, *_ways(cells - 1), 0, 0)
    return tuple(sum(fewer[start : start + 3]) for start in range(2 * cells + 1))


@cache
def _ways_below(cells: int) -> tuple[int, ...]:
    return (0, *accumulate(_ways(cells)))
