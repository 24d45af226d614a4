"""Generated arithmetic, so that a first run needs no data."""

import operator
import random
from typing import Literal

from pydantic import PositiveInt

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.hashing import derive_seed, split_of
from lightning_cohort.records import Problem

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def arithmetic(
    split: Literal["train", "val", "test"],
    size: PositiveInt = 1000,
    digits: PositiveInt = 2,
    operators: str = "+",
    labels: bool = True,
    seed: int = 0,
    question: str = "What is {expression}?",
) -> list[Problem]:
    """Distinct problems such as "What is 59 + 63?", with "59 + 63" in the field `expression`.

    A pair of operands belongs to one split in either order, whatever the seed and the size.

    Args:
        split: `train`, `val` or `test`.
        size: The number of problems.
        digits: Digits in each operand.
        operators: Any of `+-*`.
        labels: False leaves out the answers.
        seed: The random seed.
        question: How each problem is worded.
    """
    require("{expression}" in question, "question must contain {expression}.")
    require(operators and set(operators) <= set(_OPERATIONS), "operators must be among + - *.")
    rng = random.Random(derive_seed("arithmetic", split, seed))
    problems: dict[str, Problem] = {}
    for _ in range(200 * size):
        a, b = (rng.randrange(10 ** (digits - 1), 10**digits) for _ in range(2))
        sign = rng.choice(operators)
        expression = f"{a} {sign} {b}"
        if split_of(min(a, b), max(a, b)) == split:
            problems[expression] = Problem(
                question.replace("{expression}", expression),
                str(_OPERATIONS[sign](a, b)) if labels else None,
                id=f"arithmetic:{expression}",
                fields={"expression": expression},
            )
            if len(problems) == size:
                return list(problems.values())
    raise CohortError(
        f"the {split} split has only {len(problems)} problems of {digits} digits. "
        "Lower size, or raise digits."
    )
