"""The order in which problems are trained on."""

import random
from array import array
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any

from lightning_cohort.hashing import derive_seed
from lightning_cohort.records import Batch, Problem


def batches(
    problems: Sequence[Problem], size: int, position: int, seed: int | None
) -> Iterator[Batch]:
    """Full batches without end, after the first `position` problems. Each pass is reshuffled."""
    first_pass, offset = divmod(position, len(problems))

    def order(number: int) -> Sequence[int]:
        indices = array("Q", range(len(problems)))
        if seed is not None:
            random.Random(derive_seed(seed, "order", number)).shuffle(indices)
        return indices

    indices = islice((index for n in count(first_pass) for index in order(n)), offset, None)
    stream = (problems[index] for index in indices)
    while True:
        yield Batch(list(islice(stream, size)))


class TrainLoader:
    """To Lightning, a whole run is one epoch that never ends, so a resume has one case."""

    def __init__(self, stream: Iterator[Batch], steps: int) -> None:
        self._stream = stream
        self._steps = steps

    def __iter__(self) -> Iterator[Batch]:
        return self._stream

    def __len__(self) -> int:
        return self._steps + 1

    # The position is the data module's to keep. These tell Lightning that the loader resumes.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
