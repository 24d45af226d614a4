"""The small models' task: add up a list, one number at a time."""

import random
from collections.abc import Iterator

from lightning_cohort import Problem, Turn
from lightning_cohort.core.hashing import derive_seed, split_of
from lightning_cohort.tasks import MathTask

CHALLENGE = "Draft: {summary} {problem}"
_LARGEST, _LONGEST = 10, 6
_TASK = MathTask(instruction="")


def problems(split: str, terms: int, size: int) -> list[dict[str, str]]:
    rng, found = random.Random(derive_seed("sums", split, terms)), {}
    while len(found) < size:
        numbers = _numbers(rng, split, terms)
        # The orders of one list of numbers are no independent problems.
        found[_question(numbers)] = {"answer": str(sum(numbers)), "cluster": str(sorted(numbers))}
    return [{"question": question} | row for question, row in found.items()]


def lessons(
    split: str, seed: int, backwards: bool = False, drafts: bool = False, terms: int | None = None
) -> Iterator[tuple[str, str]]:
    """Prompts with their right working, which goes from the left or from the right.

    With `drafts`, a third of the prompts quote a draft as Agon does. Half of those drafts slip.
    """
    rng = random.Random(derive_seed("lessons", split, seed))
    while True:
        numbers = _numbers(rng, split, terms or rng.randint(2, _LONGEST))
        prompt, order = _question(numbers), numbers[::-1] if backwards else numbers
        if drafts and rng.random() < 1 / 3:
            slip = rng.choice([None, rng.randrange(1, len(numbers))])
            draft, problem = (
                Turn("", _working(order, slip, rng.choice([-2, -1, 1, 2]))),
                Problem(""),
            )
            _TASK.read(draft, problem)
            prompt = CHALLENGE.format(summary=_TASK.withhold(draft, problem), problem=prompt)
        yield prompt, _working(order)


def _numbers(rng: random.Random, split: str, terms: int) -> list[int]:
    """A list belongs to one split, in whatever order it stands."""
    while True:
        numbers = [rng.randint(1, _LARGEST) for _ in range(terms)]
        if split_of(sorted(numbers)) == split:
            return numbers


def _question(numbers: list[int]) -> str:
    return f"What is {' + '.join(map(str, numbers))}?"


def _working(numbers: list[int], slip: int | None = None, error: int = 0) -> str:
    total, steps = numbers[0], []
    for index, number in enumerate(numbers[1:], 1):
        result = total + number + (error if index == slip else 0)
        steps.append(f"{total} + {number} = {result}")
        total = result
    return f"{', '.join(steps)}. Answer: {total}"
