"""The `predict` command."""

from pathlib import Path
from typing import Any

from lightning_cohort.recipe.parsed import Recipe


def run(
    recipe: Recipe,
    *,
    questions: Any,
    ckpt_path: str | None = None,
    output: str | None = None,
    team: str | None = None,
    samples: int | None = None,
) -> list[dict[str, Any]]:
    """Answer new questions, by a cascade or a vote.

    Args:
        questions: A file, or any other source that data.val takes.
        ckpt_path: A checkpoint. Null is the run folder's, if it has one.
        output: A new JSONL file. Null is stdout.
        team: A policy or a team. Null is the best on data.val.
        samples: Replies to vote over.
    """
    from lightning_cohort.run.folder import RunFolder, find_checkpoint
    from lightning_cohort.training.predict import predict

    output = "-" if output is None else output
    module, keys = recipe.module(), recipe.config.trainer
    if ckpt_path is None and keys.default_root_dir:
        is_trained = RunFolder(Path(keys.default_root_dir).expanduser()).checkpoint.exists()
        ckpt_path = "last" if is_trained else None
    if (keys.strategy, keys.devices or 1, keys.num_nodes, keys.plugins) != ("auto", 1, 1, None):
        # Only a Trainer can launch several ranks, or apply a plugin.
        return recipe.trainer().predict(module, questions, output, ckpt_path, team, samples)
    path = find_checkpoint(keys.default_root_dir, ckpt_path)
    return predict(module, recipe.hardware(), questions, path, output, team, samples)
