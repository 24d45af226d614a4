"""Copy a data set, with a further column in which a model has reworded each question."""

from typing import Any

from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.quiet import quiet
from lightning_cohort.data.sources import read_source
from lightning_cohort.planning.checks import check_models
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.records import plain_name
from lightning_cohort.rollout.rephrase import as_row, rewordings
from lightning_cohort.rollout.sampler import RolloutSettings, Sampler
from lightning_cohort.run.json_lines import json_lines, require_new


def write_reworded(
    writer: dict[str, Any], questions: Any, output: str, column: str, max_new_tokens: int
) -> tuple[int, int]:
    """Return the number of rows, and of those that keep their wording. `writer` is a policy."""
    require_new(output)
    problems, hardware, kept = read_source(questions, "--questions"), Hardware.choose(), 0
    taken = {"question", "answer", "images", *problems[0].fields}
    require(plain_name(column) not in taken, f"There is a column '{column}'. Set another --column.")
    settings = RolloutSettings(temperature=0.7, max_new_tokens=max_new_tokens)
    sampler = Sampler(Cohort({"writer": writer}), settings)
    check_models(sampler, hardware)
    with quiet(), sampler.running(hardware):
        write = json_lines(output)
        for problem, text in zip(problems, rewordings(sampler, "writer", problems), strict=True):
            write(as_row(problem) | {column: text or problem.question})
            kept += text is None
    return len(problems), kept
