"""Choose the HotpotQA questions that suit SplitQA."""

from collections import Counter
from typing import Any

from pydantic import NonNegativeInt

from lightning_cohort.core.errors import error_context, require
from lightning_cohort.data.sources import read_source
from lightning_cohort.records import Problem
from lightning_cohort.tasks.documents.layouts import is_fit_to_split


def split_qa(
    source: Any, bridge: NonNegativeInt = 63, comparison: NonNegativeInt = 7
) -> list[Problem]:
    """The first questions of HotpotQA that suit SplitQA.

    Args:
        source: HotpotQA, as any source.
        bridge: The number of bridge questions.
        comparison: The number of comparison questions.
    """
    require(bridge or comparison, "ask for 1 question or more.")
    wanted, chosen = Counter(bridge=bridge, comparison=comparison), []
    for problem in read_source(source, "source"):
        kind = str(problem.fields.get("type"))
        with error_context(problem.id):
            if wanted[kind] and is_fit_to_split(problem):
                wanted[kind] -= 1
                chosen.append(problem)
    lacking = " and ".join(f"{count} {kind}" for kind, count in wanted.items() if count)
    require(not lacking, f"its source is short of {lacking} questions, by the column `type`.")
    return chosen
