"""The small models' task: add up four numbers, one at a time, or check a draft that does so."""

import random
from collections.abc import Iterator
from itertools import count, cycle
from typing import NamedTuple

from benchmarks.methods.small_models import Lessons
from lightning_cohort import Problem, Turn
from lightning_cohort.core.hashing import derive_seed, split_of
from lightning_cohort.tasks import MathTask

CHALLENGE = "Draft: {summary} {problem}"
_TERMS = 4
EASY, HARD = (50, 3), (20, 10)
"""The largest first number of a sum, and the largest that is added to it."""
_TASK = MathTask(instruction="")


class _Step(NamedTuple):
    total: int
    number: int
    result: int

    def __str__(self) -> str:
        return f"{self.total} + {self.number} = {self.result}"


def problems(split: str, size: int) -> list[dict[str, str]]:
    found: dict[str, dict[str, str]] = {}
    lists = _lists(split, "problems", HARD)
    while len(found) < size:
        numbers = next(lists)
        # The orders of one list of numbers are no independent problems.
        found[_question(numbers)] = {"answer": str(sum(numbers)), "cluster": str(sorted(numbers))}
    return [{"question": question} | row for question, row in found.items()]


def lessons(
    split: str,
    seed: int,
    kinds: tuple[tuple[int, int], ...] = (HARD,),
    checks: float = 0.0,
    misreads: float = 0.0,
) -> Lessons:
    """Prompts with their working.

    Args:
        kinds: The lessons take each of these kinds of sum in turn.
        checks: The share of prompts that quote a draft as Agon does. Half of those drafts slip.
        misreads: The share of solutions that add one too many wherever they add a 4 or a 7.
    """
    rng = random.Random(derive_seed("lessons", split, seed))
    for numbers in map(next, cycle([_lists(split, seed, each) for each in kinds])):
        draw = rng.random()
        yield _check(numbers, rng) if draw < checks else _solution(numbers, 1 - draw <= misreads)


def _solution(numbers: list[int], misreads: bool) -> tuple[str, str]:
    errors = [int(misreads and number in (4, 7)) for number in numbers[1:]]
    return _question(numbers), _written(_steps(numbers, errors))


def _check(numbers: list[int], rng: random.Random) -> tuple[str, str]:
    """The reply copies the draft's steps up to its first wrong one, and works on from there."""
    errors = [0] * (_TERMS - 1)
    if rng.random() < 0.5:  # The last result is withheld, so a slip there would not show.
        errors[rng.randrange(_TERMS - 2)] = rng.choice([-2, -1, 1, 2]) if min(numbers) > 1 else 1
    drafted, right = _steps(numbers, errors), _steps(numbers, [0] * len(errors))
    draft, problem = Turn("", _written(drafted)), Problem("")
    _TASK.read(draft, problem)
    prompt = CHALLENGE.format(summary=_TASK.withhold(draft, problem), problem=_question(numbers))
    good = next((place for place, error in enumerate(errors) if error), len(errors) - 1)
    verdicts = [f"{step} ok, " for step in drafted[:good]] + [f"{drafted[good]} no, "] * any(errors)
    return prompt, "".join(verdicts) + _written(right[good:])


def _lists(split: str, seed: object, kind: tuple[int, int]) -> Iterator[list[int]]:
    """A list belongs to one split, in whatever order it stands."""
    rng = random.Random(derive_seed("sums", split, seed, kind))
    drawn = ([rng.randint(1, kind[place > 0]) for place in range(_TERMS)] for _ in count())
    return (numbers for numbers in drawn if split_of(sorted(numbers)) == split)


def _question(numbers: list[int]) -> str:
    return f"What is {' + '.join(map(str, numbers))}?"


def _steps(numbers: list[int], errors: list[int]) -> list[_Step]:
    total, steps = numbers[0], []
    for number, error in zip(numbers[1:], errors, strict=True):
        steps.append(_Step(total, number, total + number + error))
        total = steps[-1].result
    return steps


def _written(steps: list[_Step]) -> str:
    return f"{', '.join(map(str, steps))}. Answer: {steps[-1].result}"
