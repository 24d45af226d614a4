"""Run each method beside its controls, and write the tables and plots of docs/results.md.

    python -m benchmarks.methods              # all the experiments
    python -m benchmarks.methods agon cosir   # some of them

After an interruption, the same command goes on where it stopped.
"""

import argparse
import multiprocessing
import os
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks.methods import page, small_models
from benchmarks.methods.experiments import EXPERIMENTS
from benchmarks.methods.materials import MODELS, claim, write_problems
from benchmarks.methods.protocol import Experiment
from benchmarks.methods.runner import probe, run_arm
from lightning_cohort.core.errors import CohortError, require, suggest


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help=f"of {', '.join(EXPERIMENTS)} (default: all)")
    add("--folder", type=Path, help="for the models and the runs (default: runs/methods)")
    add("--page", type=Path, help="the Markdown file to update (default: docs/results.md)")
    add("--workers", type=int, default=2, help="arms run at once, on a thread each (default: 2)")
    add("--smoke", action="store_true", help="a step of each arm, into runs/methods-smoke")
    args = parser.parse_args(arguments)
    for name in args.names:
        require(
            name in EXPERIMENTS, f"There is no experiment '{name}'. {suggest(name, EXPERIMENTS)}"
        )
    require(args.workers >= 1, "--workers must be at least 1.")
    experiments = [EXPERIMENTS[name] for name in dict.fromkeys(args.names or EXPERIMENTS)]
    folder = (args.folder or Path("runs/methods" + "-smoke" * args.smoke)).resolve()
    models, target = MODELS, args.page or Path(__file__).parents[2] / "docs" / "results.md"
    if args.smoke:
        experiments = [_shrunk(experiment) for experiment in experiments]
        models = {name: replace(spec, max_steps=10) for name, spec in MODELS.items()}
        target = args.page or folder / "results.md"

    claim(folder, models)
    write_problems(folder / "data")
    needed = [name for name in models if any(name in e.models for e in experiments)]
    for is_later in (False, True):  # Some start from others.
        names = [name for name in needed if bool(models[name].start) == is_later]
        _each(
            [partial(small_models.train, models[n], folder / "models" / n) for n in names],
            args.workers,
        )
    arms = [partial(run_arm, e, arm, folder) for e in experiments for arm in e.arms]
    _each([*arms, *(partial(probe, e, folder) for e in experiments if e.probed)], args.workers)
    for experiment in experiments:
        print(page.update(target, experiment, folder))


def _shrunk(experiment: Experiment) -> Experiment:
    """It downloads nothing, and its figures mean nothing."""
    flags = ["--trainer.max_steps=1", "--trainer.num_sanity_val_steps=0", "--data.batch_size=2"]
    return replace(
        experiment,
        rates=experiment.rates[:1],
        seeds=experiment.seeds[:1],
        models=experiment.models or ("llama",),
        probed=min(experiment.probed, 4),
        overrides=[*flags, "--model.rollout.max_new_tokens=8", *experiment.smoke],
    )


def _each(jobs: Iterable[Callable[[], None]], workers: int) -> None:
    if workers == 1:
        for job in jobs:
            job()
        return
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        try:
            for future in [pool.submit(job) for job in jobs]:
                future.result()
        except BaseException:
            for worker in multiprocessing.active_children():
                worker.terminate()  # A run then saves its step.
            pool.shutdown(cancel_futures=True)
            raise


if __name__ == "__main__":
    try:
        main()
    except CohortError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
