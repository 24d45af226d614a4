"""An experiment as `sweep` and `validate` commands. Call these in the folder with the data."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import yaml

from benchmarks.methods.design import UNTRAINED, Experiment
from lightning_cohort import cli
from lightning_cohort.cli.sweep import worker
from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing
from lightning_cohort.run.comparison.runs import read_mapping
from lightning_cohort.run.folder import RunFolder

TESTS = ("test-greedy", "test-sampled")
"""The stages that a run has completed once it has its test scores."""


def train(experiment: Experiment, seeds: range, overrides: Sequence[str], workers: int) -> None:
    """The sweep is not given the test sets."""
    root = Path(experiment.name)
    with replacing(root / "arms.yaml") as draft:
        draft.write_text(yaml.safe_dump(experiment.arms, sort_keys=False))
    cli.main(
        [
            *("sweep", f"--config={experiment.recipe}", *overrides, "--data.benchmarks=null"),
            *(f"--arms={root / 'arms.yaml'}", f"--trainer.default_root_dir={root}"),
            *(f"--seed_everything={seeds.start}", f"--seeds={len(seeds)}", f"--workers={workers}"),
        ]
    )


def test(experiment: Experiment, seeds: range, overrides: Sequence[str], workers: int) -> None:
    """Score each run once. The untrained models are scored with seed 0, for all arms and seeds."""
    root, base = Path(experiment.name), [f"--config={experiment.recipe}", *overrides]
    recipe = read_mapping(experiment.recipe)
    with replacing(root / "tests.yaml") as draft:
        draft.write_text(yaml.safe_dump({"data": {"benchmarks": recipe["data"]["benchmarks"]}}))
    trained = [
        *(f"--config={root / 'tests.yaml'}", *(x for x in overrides if ".benchmarks." in x)),
        *("--data.val=null", "--ckpt_path=last"),
    ]
    runs = {
        run: [f"--config={run / 'recipe.yaml'}", *trained]
        for seed in seeds
        for run in (root / arm / f"seed-{seed}" for arm in experiment.arms)
    }
    if 0 in seeds:
        start = root / UNTRAINED / "seed-0"
        start.mkdir(parents=True, exist_ok=True)
        runs[start] = [*base, f"--trainer.default_root_dir={start}"]
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // workers))}

    def score(run: Path) -> None:
        temperatures = 0, recipe["model"]["rollout"]["temperature"]
        for stage, temperature in zip(TESTS, temperatures, strict=True):
            if not (mark := RunFolder(run).done_mark(stage)).exists():
                arguments = [
                    "validate",
                    *runs[run],
                    f"--model.validation.temperature={temperature}",
                ]
                failed = worker.start(arguments, run / "log.txt", os.environ | threads).wait()
                require(not failed, f"validate failed. See {run.resolve() / 'log.txt'}.")
                mark.touch()

    print(f"Testing {len(runs)} runs.")
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(score, runs))
