"""A puzzle, its game id, and the generator.

A goal is a number: its row plus twice its column. So the XOR of two goals is their relation.
"""

import random
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from annotated_types import Ge, Le

from lightning_cohort.records import Problem
from lightning_cohort.toolkit import CohortError, derive_seed, require

GOALS = ("top_left_bin", "bottom_left_bin", "top_right_bin", "bottom_right_bin")
RELATIONS = ("bin", "column", "row", "diagonal")
_ID = re.compile(r"(?<!\d)(\d)_([02]+)_([0-3]+)_(\d+)_([012]+)(?!\d)")


class Rule(NamedTuple):
    """With one block, `value` is its goal. With two, in rising order, it is their relation."""

    blocks: tuple[int, ...]
    value: int

    def __str__(self) -> str:
        names = ", ".join(f"block{block}" for block in self.blocks)
        if len(self.blocks) == 1:
            return f"({names}, in, {GOALS[self.value]})"
        return f"({names}, same, {RELATIONS[self.value]})"


@dataclass(frozen=True)
class Puzzle:
    """`homes` has the player who starts with each block, and `rules` what each player is told."""

    id: str
    homes: tuple[int, ...]
    goals: tuple[int, ...]
    rules: tuple[tuple[Rule, ...], ...]

    @classmethod
    def from_id(cls, text: str) -> "Puzzle":
        """Parse the first game id in a text, such as a file's name."""
        if found := _ID.search(text):
            count = int(found[1])
            homes, goals, anchors, owners = ([*map(int, part)] for part in found.groups()[1:])
            is_whole = len(homes) == len(goals) == len(anchors) == len(owners) + 1 == count
            if is_whole and all(anchors[block] < block for block in range(1, count)):
                ties = [
                    Rule((anchors[n], n), goals[anchors[n]] ^ goals[n]) for n in range(1, count)
                ]
                rules = tuple(
                    (
                        Rule((0,), goals[0]),
                        *(r for r, o in zip(ties, owners, strict=True) if o != other),
                    )
                    for other in (2, 0)
                )
                return cls(found[0], tuple(home // 2 for home in homes), tuple(goals), rules)
        raise CohortError(
            f"{text[:60]!r} is no game id such as 4_0022_0123_0001_102. That has the number of "
            "blocks, and their homes, goals, earlier anchors and rules' owners."
        )

    def problem(self) -> Problem:
        return Problem(f"Einstein puzzle {self.id}", id=f"einstein:{self.id}")


def ids_in(text: str) -> list[str]:
    return list(dict.fromkeys(found[0] for found in _ID.finditer(text)))


def deduce(rules: Iterable[Rule]) -> dict[int, int]:
    """The goals that follow from some rules, by block."""
    rules = list(rules)
    known = {rule.blocks[0]: rule.value for rule in rules if len(rule.blocks) == 1}
    for _ in rules:
        for (first, second), relation in (rule for rule in rules if len(rule.blocks) == 2):
            if first in known or second in known:
                known.setdefault(second, known.get(first, 0) ^ relation)
                known.setdefault(first, known[second] ^ relation)
    return known


def einstein(
    size: Annotated[int, Ge(1), Le(5000)] = 300,
    blocks: int | tuple[int, ...] = (4, 5, 6),
    seed: int = 0,
) -> list[Problem]:
    """Puzzles for EinsteinTask.

    Args:
        size: The number of puzzles.
        blocks: The numbers of blocks, from 4 to 9, which are used in turn.
        seed: The random seed.
    """
    counts = (blocks,) if isinstance(blocks, int) else blocks
    require(counts and {*counts} <= {*range(4, 10)}, "blocks is a list of numbers from 4 to 9.")
    rng, problems = random.Random(derive_seed("einstein", seed)), dict[str, Problem]()
    while len(problems) < size:
        count = counts[len(problems) % len(counts)]
        first = rng.randrange(2)
        homes = rng.sample([2 * ((first + block) % 2) for block in range(count)], count)
        anchors = [0, *(rng.randrange(block) for block in range(1, count))]
        parts = [count], homes, _using_all(rng, 4, count), anchors, _using_all(rng, 3, count - 1)
        puzzle = Puzzle.from_id("_".join("".join(map(str, part)) for part in parts))
        problems[puzzle.id] = puzzle.problem()
    return list(problems.values())


def _using_all(rng: random.Random, values: int, length: int) -> list[int]:
    return rng.sample([*range(values), *rng.choices(range(values), k=length - values)], length)
