"""A path through a maze, of which each view shows about half."""

import random
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import Any

from lightning_cohort.tasks.transfer.collaboration.instance import Instance

Cell = tuple[int, int]
_SIZE, _SHORTEST = 7, 8
_CELLS = list(product(range(_SIZE), range(_SIZE)))
_QUESTION = (
    f"Find the shortest path from @ to * in a {_SIZE} x {_SIZE} maze. # is a wall, . is floor, "
    "and ? is hidden from you. A move goes one cell up, down, left or right. The answer lists "
    "the cells from @ to * as (row, column), counted from 0 at the top left."
)


def generate(rng: random.Random) -> Instance:
    while True:
        floor = _carve(rng)
        start, goal = rng.sample(sorted(floor), 2)
        to_goal, from_start = _distances(floor, goal), _distances(floor, start)
        path = {cell for cell in floor if to_goal[cell] + from_start[cell] == to_goal[start]}
        others = rng.sample([cell for cell in _CELLS if cell not in (start, goal)], _SIZE**2 - 2)
        hidden = {*others[::2]}, {*others[1::2]}
        # A view does not settle the path if one of its hidden cells could be a wall.
        if to_goal[start] >= _SHORTEST and all(
            any(start in _distances((floor | unseen) - {cell}, goal) for cell in path & unseen)
            for unseen in hidden
        ):
            marks = dict.fromkeys(floor, ".") | {start: "@", goal: "*"}
            grids = (_rows(marks | dict.fromkeys(unseen, "?")) for unseen in hidden)
            # With spaces, each cell is a token of its own.
            views = [[" ".join(row) for row in grid] for grid in grids]
            return Instance(_QUESTION, views, _rows(marks))


def read(text: str) -> list[Any]:
    return [
        (int(a), int(b)) for a, b in re.findall(r"[(\[]\s*(\d{1,2})\s*,\s*(\d{1,2})\s*[)\]]", text)
    ]


def score(answer: list[Any], truth: Sequence[str]) -> float:
    """How much nearer to the goal the legal moves lead, in the best of 16 ways to read a cell.

    The paper counts the legal moves, so that walking to and fro would earn a full score.
    """
    marks = {(row, column): truth[row][column] for row, column in _CELLS}
    start, goal = (next(cell for cell in marks if marks[cell] == mark) for mark in "@*")
    left = _distances({cell for cell in marks if marks[cell] != "#"}, goal)
    ends = [start]
    for walk in (walk for walk in _readings(answer) if walk[0] == start):
        stops = (a for a, b in pairwise(walk) if b not in left or b not in _neighbours(a))
        ends.append(next(stops, walk[-1]))
    return 1 - min(left[end] for end in ends) / left[start]


def _readings(cells: list[Cell]) -> Iterator[list[Cell]]:
    for first, order, *flips in product((0, 1), (1, -1), (False, True), (False, True)):
        walk = []
        for cell in cells:
            row, column = (
                _SIZE - 1 - (value - first) if flip else value - first
                for value, flip in zip(cell[::order], flips, strict=True)
            )
            walk.append((row, column))
        yield walk


def _carve(rng: random.Random) -> set[Cell]:
    """A depth-first maze, which has one path between any two cells."""
    floor, trail = {(0, 0)}, [(0, 0)]
    while trail:
        row, column = trail[-1]
        steps = [
            (door, (2 * door[0] - row, 2 * door[1] - column)) for door in _neighbours(trail[-1])
        ]
        if steps := [(door, room) for door, room in steps if room in _CELLS and room not in floor]:
            door, room = rng.choice(steps)
            floor |= {door, room}
            trail.append(room)
        else:
            trail.pop()
    return floor


def _neighbours(cell: Cell) -> list[Cell]:
    row, column = cell
    return [(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)]


def _distances(floor: set[Cell], origin: Cell) -> dict[Cell, int]:
    found, queue = {origin: 0}, [origin]
    for cell in queue:
        for near in _neighbours(cell):
            if near in floor and near not in found:
                found[near] = found[cell] + 1
                queue.append(near)
    return found


def _rows(marks: dict[Cell, str]) -> list[str]:
    return ["".join(marks.get((row, n), "#") for n in range(_SIZE)) for row in range(_SIZE)]
