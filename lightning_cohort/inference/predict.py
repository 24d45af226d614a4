"""Answer new questions with the policies of a recipe."""

from pathlib import Path
from typing import Any

from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.run.folder import RunFolder, find_checkpoint
from lightning_cohort.training.predict import predict


def predict_from_recipe(
    recipe: Recipe,
    questions: Any,
    ckpt_path: str | None,
    output: str | None,
    team: str | None,
    samples: int | None,
) -> list[dict[str, Any]]:
    """With no `ckpt_path`, the run folder's checkpoint answers, if there is one."""
    module, keys = recipe.module(), recipe.config.trainer
    root = keys.default_root_dir
    if ckpt_path is None and root and RunFolder(Path(root).expanduser()).checkpoint.exists():
        ckpt_path = "last"
    if (keys.strategy, keys.devices or 1, keys.num_nodes, keys.plugins) != ("auto", 1, 1, None):
        # Only a Trainer can launch several ranks, or apply a plugin.
        return recipe.trainer().predict(module, questions, output, ckpt_path, team, samples)
    path = find_checkpoint(root, ckpt_path)
    return predict(module, recipe.hardware(), questions, path, output, team, samples)
