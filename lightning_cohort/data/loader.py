"""The order in which problems are trained on, and the loader that gives them to Lightning."""

import random
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import count, islice
from typing import Any

from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.records import Batch, Problem


def endless(problems: Sequence[Problem], position: int, seed: int | None) -> Iterator[Problem]:
    """Yield the problems in endless epochs, each reshuffled, skipping the first `position`."""
    first_pass, offset = divmod(position, len(problems))
    for number in count(first_pass):
        order = array("Q", range(len(problems)))
        if seed is not None:
            random.Random(derive_seed(seed, "order", number)).shuffle(order)
        yield from (problems[index] for index in islice(order, offset, None))
        offset = 0


def blanks(position: int) -> Iterator[Problem]:
    """Yield numbered empty problems, for a method that makes its own, skipping `position`."""
    return (Problem("", id=f"made-{number}") for number in count(position + 1))


class Loader:
    """Gives every rank every batch. Lightning would shard a DataLoader among the ranks."""

    def __init__(self, batches: Callable[[], Iterator[Batch]], length: int) -> None:
        self._batches = batches
        self._length = length

    def __iter__(self) -> Iterator[Batch]:
        return self._batches()

    def __len__(self) -> int:
        return self._length

    # The data module saves the position. These two methods tell Lightning that it can resume.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
