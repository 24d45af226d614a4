"""The `plan` command."""

from lightning_cohort.core.errors import require
from lightning_cohort.recipe.parsed import Recipe


def opening(recipe_name: str, memory_gb: float | None) -> str:
    require(memory_gb is None or memory_gb > 0, "--memory_gb must be above 0.")
    return f"Preparing to check {recipe_name}"


def run(recipe: Recipe, *, memory_gb: float | None = None) -> None:
    """Check a recipe, and estimate its memory and time.

    Args:
        memory_gb: The card to plan for. Null is this machine's.
    """
    from lightning_cohort.planning.plan import for_card, print_plan

    prepared = recipe.trainer(devices=1, num_nodes=1).plan(recipe.module(), recipe.data)
    if memory_gb is not None:
        prepared = for_card(prepared, memory_gb, bool(recipe.config.trainer.precision))
    print_plan(prepared)
