"""A task with long replies that a small real model can do: add one number again and again."""

from itertools import product
from typing import Any

from lightning_cohort.core.hashing import derive_seed, split_of

TIMES = 8
_EXAMPLE = 21, 6


def problems(split: str) -> list[dict[str, Any]]:
    """Each is a dialogue with one worked example, and `first` opens the reply."""
    pairs = [
        pair
        for pair in product(range(10, 130), range(2, 10))
        if split_of("repeated sums", *pair) == split and pair != _EXAMPLE
    ]
    example = [
        {"role": "user", "content": _question(*_EXAMPLE)},
        {"role": "assistant", "content": _solution(*_EXAMPLE)},
    ]
    return [
        {
            "prompt": [*example, {"role": "user", "content": _question(start, number)}],
            "answer": str(start + TIMES * number),
            "first": f"1. {start} + {number} =",
        }
        for start, number in sorted(pairs, key=lambda pair: derive_seed(*pair))
    ]


def _question(start: int, number: int) -> str:
    return f"Start at {start} and add {number}, {TIMES} times."


def _solution(start: int, number: int) -> str:
    totals = [start + times * number for times in range(TIMES + 1)]
    lines = [f"{n}. {totals[n - 1]} + {number} = {totals[n]}" for n in range(1, TIMES + 1)]
    return "\n".join([*lines, f"Answer: {totals[-1]}"])
