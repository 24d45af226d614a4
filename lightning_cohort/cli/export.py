"""The `export` command."""

from typing import Literal

from lightning_cohort.cli.starting import importing_torch, require_paths


def run(
    run: str,
    *,
    output: str,
    policy: str | None = None,
    best: bool = False,
    merge: bool = False,
    dtype: Literal["float32", "bfloat16", "float16"] = "float32",
    model: str | None = None,
) -> None:
    """Write one policy as an adapter or a merged model.

    Args:
        run: A run folder, or a checkpoint.
        output: A new folder.
        policy: Needed if the run has several.
        best: Take its best adapter on data.val, and not its last.
        merge: Write a whole model, and not a PEFT adapter.
        dtype: Of a merged model.
        model: Where the base model is now, if it has moved.
    """
    require_paths(run)
    with importing_torch(f"Preparing to export {run} to {output}"):
        from lightning_cohort.export.writing import export

    export(run, output, policy, merge, best, dtype, model)
