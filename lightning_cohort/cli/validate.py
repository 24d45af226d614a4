"""The `validate` command."""

from lightning_cohort.recipe.parsed import Recipe


def opening(recipe_name: str) -> str:
    return f"Preparing to validate {recipe_name}"


def run(recipe: Recipe, *, ckpt_path: str | None = None, compare: bool | None = False) -> None:
    """Score held-out problems, with intervals.

    Args:
        ckpt_path: A checkpoint, or `last` for the run folder's.
        compare: `true` also scores the start, and gives the paired difference.
    """
    module = recipe.module()
    recipe.trainer().validate(module, recipe.data, ckpt_path, bool(compare))
