"""The order in which a race ended, from pairs of runners."""

import random
from collections.abc import Sequence
from itertools import combinations, pairwise
from statistics import fmean
from typing import Any

from lightning_cohort.tasks.transfer.collaboration.instance import NAMES, Instance, dealt, mentioned

_RUNNERS = 7


def generate(rng: random.Random) -> Instance:
    order = rng.sample(NAMES, _RUNNERS)
    facts = [f"{first} finished ahead of {second}." for first, second in pairwise(order)]
    question = (
        f"{', '.join(sorted(order))} ran a race. In what order did they finish? The answer is the "
        f"{_RUNNERS} names alone, from the first to the last."
    )
    return Instance(question, dealt(rng, facts), order)


def read(text: str) -> list[Any]:
    names = mentioned(text, NAMES)
    return names if len(names) == len({*names}) == _RUNNERS else []


def score(answer: list[Any], truth: Sequence[str]) -> float:
    """One minus the Kendall distance, so a random order earns a half."""
    ahead = set(combinations(answer, 2))
    return fmean(pair in ahead for pair in combinations(truth, 2))
