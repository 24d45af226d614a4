"""The `fit` command."""

from pathlib import Path

from lightning_cohort.recipe.parsed import Recipe


def opening(recipe_name: str) -> str:
    return f"Preparing to train {recipe_name}"


def run(recipe: Recipe, *, ckpt_path: str | None = None) -> None:
    """Train a cohort.

    Args:
        ckpt_path: `last` resumes the run. A checkpoint's path branches it.
    """
    from lightning_cohort.cli.next_commands import next_commands

    module, trainer = recipe.module(), recipe.trainer()
    trainer.fit(module, recipe.data, ckpt_path)
    if trainer.is_global_zero:
        print(f"\n{next_commands(module, Path(trainer.default_root_dir))}")
