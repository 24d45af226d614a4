"""The `sweep` command."""

from pathlib import Path
from typing import Any

from lightning_cohort.cli import compare, report
from lightning_cohort.core.errors import require
from lightning_cohort.recipe.parsed import Recipe


def run(
    recipe: Recipe,
    *,
    vary: list[str] | None = None,
    arms: str | None = None,
    skip: list[str] | None = None,
    seeds: int = 3,
    workers: int | None = None,
    slurm: dict[str, Any] | None = None,
) -> None:
    """Train and score each arm on several seeds.

    Args:
        vary: KEY=A,B gives an arm for each value. Several give a grid.
        arms: A YAML file of arms, or `controls` for the method and its controls.
        skip: Arms of that file to leave out.
        seeds: Runs of each arm, counted up from seed_everything.
        workers: Runs at once. Null is one for each GPU.
        slurm: submitit's settings, such as `{slurm_partition: gpu, mem_gb: 96}`.
    """
    from lightning_cohort.run.folder import RunFolder
    from lightning_cohort.sweep.arms import sweep_arms
    from lightning_cohort.sweep.jobs import (
        check_and_write_recipes,
        prepare_jobs,
        scored_as_begun,
    )
    from lightning_cohort.sweep.launchers import Local, Slurm
    from lightning_cohort.sweep.queue import run_all

    require(seeds >= 1, "--seeds must be at least 1.")
    require(workers is None or workers >= 1, "--workers must be at least 1.")
    root = Path(recipe.config.trainer.default_root_dir or "runs/sweep").expanduser()
    require(
        not RunFolder(root).config.exists(),
        f"{root} holds a run of its own. Give the sweep a folder with --trainer.default_root_dir.",
    )
    require(
        recipe.config.ckpt_path in (None, "last"),
        "A sweep's runs start from step 0. Remove ckpt_path, or give a policy an `adapter`.",
    )
    recipe = scored_as_begun(recipe, root)
    jobs = prepare_jobs(recipe, sweep_arms(recipe, vary or [], arms, skip or []), seeds, root)
    launcher = Local(workers, jobs) if slurm is None else Slurm(slurm, workers, root)
    with RunFolder(root).locked():
        check_and_write_recipes(root, recipe, jobs)
        failed = run_all(jobs, launcher)
    logs = ", ".join(str(job.log) for job in failed)
    try:
        if len(failed) < len(jobs):
            folders = [str(job.folder) for job in jobs]
            try:
                compare.run(folders, output=str(root / "comparison.csv"))
            finally:  # It shows the curves even of runs that cannot be compared.
                report.run(folders, output=str(root / "report.html"))
    finally:
        require(
            not failed,
            f"{len(failed)} of {len(jobs)} runs failed. See {logs}. The same "
            "command tries them again.",
        )
