"""The `rephrase` command."""

from typing import Any, Literal

from lightning_cohort.cli.starting import importing_torch
from lightning_cohort.core.console import say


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
    with importing_torch(f"Preparing to reword the questions with {model}"):
        from lightning_cohort.inference.reworded_data import write_reworded

    writer = {"model": model, "quantization": quantization}
    rows, kept = write_reworded(writer, questions, output, column, max_new_tokens)
    say(
        f"Wrote {rows} rows to {output}. {kept} keep their own wording, since no rewrite "
        "held the same numbers. Read some of the others: nothing else about them is checked."
    )
