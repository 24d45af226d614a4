"""Divide a policy's turns in a step among optimizer updates."""

import math
import random
from collections.abc import Sequence
from itertools import chain, pairwise

from lightning_cohort.records import Turn


def minibatches(turns: Sequence[Turn], size: int | None, seed: int) -> list[Sequence[Turn]]:
    """Split evenly into parts of at most `size`. Turns with one prompt are shuffled as a unit."""
    if size is None or len(turns) <= size:
        return [turns]
    by_prompt: dict[tuple[int, ...], list[Turn]] = {}
    for turn in turns:
        by_prompt.setdefault(turn.prompt_ids, []).append(turn)
    groups = random.Random(seed).sample(list(by_prompt.values()), len(by_prompt))
    shuffled, count = list(chain(*groups)), math.ceil(len(turns) / size)
    bounds = (len(turns) * part // count for part in range(count + 1))
    return [shuffled[start:end] for start, end in pairwise(bounds)]
