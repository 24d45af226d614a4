"""A grid of four houses and three attributes, from clues that are in both views."""

import random
from itertools import combinations, permutations, product
from typing import Any, NamedTuple

from lightning_cohort.tasks.transfer.collaboration.instance import Instance, mentioned, share_right

_ATTRIBUTES = {
    "colours": ("red", "green", "blue", "white"),
    "pets": ("cat", "dog", "fish", "bird"),
    "drinks": ("tea", "coffee", "milk", "juice"),
}
_WORDS = [word for words in _ATTRIBUTES.values() for word in words]
_HOUSES = range(4)
_LISTS = " ".join(f"The {name} are {', '.join(words)}." for name, words in _ATTRIBUTES.items())
_QUESTION = (
    "Four houses stand in a row, numbered 1 to 4 from the left. Each has its own colour, pet and "
    f"drink. {_LISTS} The answer is 12 words alone: the colour, pet and drink of house 1, then "
    "those of house 2, and so on."
)
Grid = tuple[int, ...]
"""The house of each of the words."""


class _Clue(NamedTuple):
    """A word's house is `distance` to the right of another's, or with no other, of house 1."""

    word: int
    other: int | None
    distance: int

    def holds(self, grid: Grid) -> bool:
        return grid[self.word] - (0 if self.other is None else grid[self.other]) == self.distance

    def __str__(self) -> str:
        house = f"The {_WORDS[self.word]} house is"
        if self.other is None:
            return f"{house} house {self.distance + 1}."
        relation = "directly right of the" if self.distance else "the"
        return f"{house} {relation} {_WORDS[self.other]} house."


def generate(rng: random.Random) -> Instance:
    """Each clue rules out a grid that all the earlier ones allow, until one grid is left."""
    grids = [sum(parts, ()) for parts in product(permutations(_HOUSES), repeat=len(_ATTRIBUTES))]
    while True:
        truth, left, clues = rng.choice(grids), grids, []
        true = [_Clue(word, None, house) for word, house in enumerate(truth)]
        for pair in combinations(range(len(_WORDS)), 2):
            other, word = sorted(pair, key=truth.__getitem__)
            true += [_Clue(word, other, truth[word] - truth[other])]
        for clue in rng.sample(true, len(true)):
            is_worded = clue.other is None or clue.distance <= 1
            if is_worded and len(fitting := list(filter(clue.holds, left))) < len(left):
                left = fitting
                clues.append(clue)
        hands = clues[::2], clues[1::2]
        if all(any(g != truth and all(c.holds(g) for c in hand) for g in grids) for hand in hands):
            cells = [w for house in _HOUSES for n, w in enumerate(_WORDS) if truth[n] == house]
            return Instance(_QUESTION, [[*map(str, hand)] for hand in hands], cells)


def read(text: str) -> list[Any]:
    """The words of each attribute may be given house by house, or together."""
    columns = [mentioned(text, words) for words in _ATTRIBUTES.values()]
    if any(len(column) != len(_HOUSES) for column in columns):
        return []
    return [column[house] for house in _HOUSES for column in columns]


score = share_right
