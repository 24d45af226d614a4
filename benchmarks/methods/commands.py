"""An experiment as `fit`, `sweep` and `validate` commands. They run in the data's folder."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import yaml

from benchmarks.methods.design import UNTRAINED, Experiment
from lightning_cohort import cli
from lightning_cohort.core.files import replacing
from lightning_cohort.recipe.parsed import Recipe
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.sweep import worker


def warm_up(experiment: Experiment, overrides: Sequence[str]) -> None:
    """With `overrides`, it is a smoke run's."""
    if start := experiment.warm_start:
        small = [f"--model.policies.{start.policy}.model=models/tiny", "--data.val.size=2"]
        cli.main(["fit", f"--config={start.recipe}", *([*overrides, *small] if overrides else [])])


def train(experiment: Experiment, seeds: range, overrides: Sequence[str], workers: int) -> None:
    """The sweep is not given the test sets."""
    if not experiment.arms:
        return
    root = Path(experiment.name)
    with replacing(root / "arms.yaml") as draft:
        draft.write_text(yaml.safe_dump(experiment.arms, sort_keys=False))
    sweep = ["sweep", f"--config={experiment.recipe}", *overrides, "--data.benchmarks=null"]
    sweep += [f"--arms={root / 'arms.yaml'}", f"--trainer.default_root_dir={root}"]
    sweep += [f"--seed_everything={seeds.start}", f"--workers={workers}"]
    cli.main([*sweep, f"--seeds={len(seeds)}"])


def test(experiment: Experiment, seeds: range, overrides: Sequence[str], workers: int) -> None:
    """Score each run once. The untrained models are scored with seed 0, for all arms and seeds."""
    root, base = Path(experiment.name), [f"--config={experiment.recipe}", *overrides]
    recipe = Recipe(base).resolved()
    benchmarks = recipe["data"]["benchmarks"]
    runs = {
        run: [f"--config={run / 'recipe.yaml'}", "--ckpt_path=last", "--data.val=null"]
        for seed in seeds
        for run in (root / arm / f"seed-{seed}" for arm in experiment.arms)
    }
    if 0 in seeds:
        start = root / UNTRAINED / "seed-0"
        start.mkdir(parents=True, exist_ok=True)
        runs[start] = [*base, f"--trainer.default_root_dir={start}", "--data.benchmarks=null"]
    temperatures = {"greedy": 0, "sampled": recipe["model"]["rollout"]["temperature"]}
    threads = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // workers))}

    def score(run: Path) -> None:
        stages = []
        for decoding, temperature in temperatures.items():
            names = {x.set for x in experiment.scores(run.parent.name) if x.decoding == decoding}
            sets = json.dumps({name: held for name, held in benchmarks.items() if name in names})
            flags = [f"--data.benchmarks={sets}", f"--model.validation.temperature={temperature}"]
            mark = RunFolder(run).done_mark(f"test-{decoding}")
            if names - {"train"}:
                stages.append((["validate", *runs[run], *flags], mark))
        worker.run_stages(stages, run.resolve() / "log.txt", os.environ | threads)

    print(f"Testing {len(runs)} runs.")
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(score, runs))


def is_tested(experiment: Experiment, run: Path) -> bool:
    decodings = {x.decoding for x in experiment.scores(run.parent.name) if x.set != "train"}
    return all(RunFolder(run).done_mark(f"test-{each}").exists() for each in decodings)
