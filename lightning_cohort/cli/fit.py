"""The `fit` command."""

from lightning_cohort.recipe.parsed import Recipe


def opening(recipe_name: str) -> str:
    return f"Preparing to train {recipe_name}"


def run(recipe: Recipe, *, ckpt_path: str | None = None) -> None:
    """Train a cohort.

    Args:
        ckpt_path: `last` resumes the run. A checkpoint's path branches it.
    """
    module = recipe.module()
    recipe.trainer().fit(module, recipe.data, ckpt_path)
