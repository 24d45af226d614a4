"""Sums of several numbers, with written working for SFT, and lessons in checking a draft."""

import random
from itertools import accumulate
from typing import Annotated, Literal

from annotated_types import Ge, Le
from pydantic import PositiveInt

from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.hashing import derive_seed, split_of
from lightning_cohort.records import Problem, Turn
from lightning_cohort.tasks import MathTask

_SLIPS = (-10, -2, -1, 1, 2, 10)


def long_sums(
    split: Literal["train", "val", "test"],
    size: PositiveInt = 1000,
    terms: Annotated[int, Ge(3)] = 3,
    digits: PositiveInt = 2,
    checks: Annotated[float, Ge(0), Le(1)] = 0.0,
    seed: int = 0,
) -> list[Problem]:
    """Distinct problems such as "What is 59 + 63 + 17?", with their working as `completion`.

    A set of numbers belongs to one split in any order, whatever the seed and the size.

    Args:
        split: `train`, `val` or `test`.
        size: The number of problems.
        terms: Numbers in each sum.
        digits: Digits in each number.
        checks: The share of problems that quote a draft, which the completion checks.
        seed: The random seed.
    """
    rng, task = random.Random(derive_seed("long_sums", split, seed)), MathTask(instruction="")
    problems: dict[str, Problem] = {}
    for _ in range(200 * size):
        numbers = [rng.randrange(10 ** (digits - 1), 10**digits) for _ in range(terms)]
        if split_of(sorted(numbers)) != split:
            continue
        expression = " + ".join(map(str, numbers))
        question, totals = f"What is {expression}?", list(accumulate(numbers))
        completion = _working(numbers, totals)
        if rng.random() < checks:
            # Quote a draft as Agon does with the `challenge_prompt` "Draft: {summary}\n\n
            # {problem}". Half of the drafts slip in a step, and the completion says which.
            slip = rng.randrange(1, terms - 1)  # The last result is withheld.
            error = rng.choice(_SLIPS) if rng.random() < 0.5 else 0
            drafted = [abs(total + error * (n >= slip)) for n, total in enumerate(totals)]
            draft = Turn("", _working(numbers, drafted))
            task.read(draft, Problem(question))
            question = f"Draft: {task.withhold(draft, Problem(question))}\n\n{question}"
            completion = _working(numbers, totals, drafted)
        fields = {"completion": completion}
        place = f"long_sums:{expression}"
        problems[expression] = Problem(question, str(totals[-1]), id=place, fields=fields)
        if len(problems) == size:
            return list(problems.values())
    raise CohortError(
        f"the {split} split has only {len(problems)} such sums. Lower size, or raise digits."
    )


def _working(numbers: list[int], totals: list[int], drafted: list[int] | None = None) -> str:
    """Each step. With a draft's totals, the steps up to its first wrong one get a verdict."""
    steps = []
    for n in range(1, len(numbers)):
        is_checked = drafted and n < len(numbers) - 1 and drafted[:n] == totals[:n]
        verdict = (" ok" if drafted[n] == totals[n] else " no") if drafted and is_checked else ""
        steps.append(f"{totals[n - 1]} + {numbers[n]} = {totals[n]}{verdict}")
    return f"{', '.join(steps)}. Answer: {totals[-1]}"
