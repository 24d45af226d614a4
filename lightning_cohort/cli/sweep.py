"""The `sweep` command."""

from lightning_cohort.core.errors import require
from lightning_cohort.recipe.parsed import Recipe


def opening(recipe_name: str, seeds: int, workers: int | None) -> str:
    require(seeds >= 1, "--seeds must be at least 1.")
    require(workers is None or workers >= 1, "--workers must be at least 1.")
    return f"Preparing a sweep of {recipe_name}"


def run(
    recipe: Recipe,
    *,
    vary: list[str] | None = None,
    arms: str | None = None,
    skip: list[str] | None = None,
    seeds: int = 3,
    workers: int | None = None,
    slurm: str | None = None,
) -> None:
    """Train and score each arm on several seeds.

    Args:
        vary: KEY=A,B gives an arm for each value. Several give a grid.
        arms: A YAML file of arms, or `controls` for the method and its controls.
        skip: Names of arms, from --arms, to leave out.
        seeds: Runs of each arm, counted up from seed_everything.
        workers: Runs at once. Null is one for each GPU.
        slurm: submitit's settings, such as `{slurm_partition: gpu, mem_gb: 96}`.
    """
    from lightning_cohort.sweep.driver import run_sweep

    run_sweep(recipe, vary or [], arms, skip or [], seeds, workers, slurm)
