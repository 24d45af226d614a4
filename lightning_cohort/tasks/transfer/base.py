"""What the papers' benchmark tasks share."""

from typing import Any

from lightning_cohort.records import Problem
from lightning_cohort.tasks.teams.base import TeamTask
from lightning_cohort.toolkit import require


class TransferTask(TeamTask):
    """One of the seven benchmarks whose accuracies make up the CoSIR paper's transfer score."""

    is_transfer = True

    def list_column(self, problem: Problem, name: str) -> Any:
        value = problem.fields.get(name)
        require(
            isinstance(value, list) and value,
            f"{type(self).__name__} needs the column {name}, as in the benchmark's own file. "
            "docs/transfer.md lists the columns.",
        )
        return value
