"""Problems that are in two sets, whatever their letter case and spacing."""

from collections.abc import Sequence

from lightning_cohort.records import Problem


def overlap(problems: Sequence[Problem], others: Sequence[Problem]) -> int:
    """How many of `problems` are among `others`, which need not fit in memory."""
    own = [*map(_normalized, problems)]
    shared = set(own).intersection(map(_normalized, others))
    return sum(problem in shared for problem in own)


def _normalized(problem: Problem) -> tuple[object, ...]:
    options = problem.fields.get("choices") or problem.fields.get("options")
    said = "".join([*(message["content"] for message in problem.history), problem.question])
    return "".join(said.lower().split()), str(options), *problem.images
