"""A whole sweep: check the arms, run them, and compare their scores."""

from collections.abc import Sequence
from pathlib import Path

from lightning_cohort.analysis.comparison.output import print_comparison
from lightning_cohort.analysis.report.page import write_page
from lightning_cohort.core.errors import require
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.sweep.arms import sweep_arms
from lightning_cohort.sweep.jobs import Job, as_begun, check_and_write_recipes, prepare_jobs
from lightning_cohort.sweep.launchers import Local, Slurm
from lightning_cohort.sweep.queue import run_all
from lightning_cohort.sweep.slurm import read_settings


def run_sweep(
    recipe: Recipe,
    vary: list[str],
    arms: str | None,
    skip: list[str],
    seeds: int,
    workers: int | None,
    slurm: str | None,
) -> None:
    root = Path(recipe.config.trainer.default_root_dir or "runs/sweep").expanduser()
    require(
        not RunFolder(root).config.exists(),
        f"{root} holds a run of its own. Give the sweep a folder with --trainer.default_root_dir.",
    )
    require(
        recipe.config.ckpt_path in (None, "last"),
        "A sweep's runs start from step 0. Remove ckpt_path, or give a policy an `adapter`.",
    )
    recipe = as_begun(recipe, root)
    jobs = prepare_jobs(recipe, sweep_arms(recipe, vary, arms, skip), seeds, root)
    launcher = Local(workers, jobs) if slurm is None else Slurm(read_settings(slurm), workers, root)
    with RunFolder(root).locked():
        check_and_write_recipes(root, recipe, jobs)
        failed = run_all(jobs, launcher)
    try:
        if len(failed) < len(jobs):
            _write_results(jobs, root)
    finally:
        logs = ", ".join(str(job.log) for job in failed)
        require(
            not failed,
            f"{len(failed)} of {len(jobs)} runs failed. See {logs}. The same "
            "command tries them again.",
        )


def _write_results(jobs: Sequence[Job], root: Path) -> None:
    folders = [str(job.folder) for job in jobs]
    try:
        print_comparison(folders, str(root / "comparison.csv"))
    finally:  # The report shows the curves even of runs that cannot be compared.
        write_page(folders, str(root / "report.html"))
