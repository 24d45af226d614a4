"""The `rephrase` command."""

from typing import Any, Literal

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import require
from lightning_cohort.records import plain_name


def run(
    *,
    model: str,
    questions: Any,
    output: str,
    column: str = "rephrased",
    quantization: Literal["nf4", "int8"] | None = None,
    max_new_tokens: int = 512,
) -> None:
    """Copy the data, with a column of reworded questions.

    Args:
        model: A hub id or a folder.
        questions: A file, or any other source that data.train takes.
        output: A new JSONL file.
        column: The new column's name.
    """
    from lightning_cohort.core.hardware import Hardware
    from lightning_cohort.core.quiet import quiet
    from lightning_cohort.data.sources import read_source
    from lightning_cohort.planning.checks import check_models
    from lightning_cohort.policies.cohort import Cohort
    from lightning_cohort.rollout.rephrase import as_row, rewordings
    from lightning_cohort.rollout.sampler import RolloutSettings, Sampler
    from lightning_cohort.run.json_lines import json_lines, require_new

    require_new(output)
    problems, hardware, kept = read_source(questions, "--questions"), Hardware.choose(), 0
    taken = {"question", "answer", "images", *problems[0].fields}
    require(plain_name(column) not in taken, f"There is a column '{column}'. Set another --column.")
    cohort = Cohort({"writer": {"model": model, "quantization": quantization}})
    sampler = Sampler(cohort, RolloutSettings(temperature=0.7, max_new_tokens=max_new_tokens))
    check_models(sampler, hardware)
    with quiet(), sampler.running(hardware):
        write = json_lines(output)
        for problem, text in zip(problems, rewordings(sampler, "writer", problems), strict=True):
            write(as_row(problem) | {column: text or problem.question})
            kept += text is None
    say(
        f"Wrote {len(problems)} rows to {output}. {kept} keep their own wording, since no rewrite "
        "held the same numbers. Read some of the others: nothing else about them is checked."
    )
