"""Run each method beside its controls, and write the table of claims in docs/results.md.

    python -m benchmarks.methods               # all the experiments
    python -m benchmarks.methods agon co-rl    # some of them
    python -m benchmarks.methods --no-runs     # only the tables, from the stored scores

It also prints each arm's scores, and each experiment's conditions.
After an interruption, the same command goes on where it stopped.
"""

import argparse
import os
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from benchmarks.methods import commands, materials, page
from benchmarks.methods.experiments import EXPERIMENTS
from benchmarks.methods.score_table import ScoreTable
from lightning_cohort.core.errors import CohortError, require, suggest

_HERE = Path(__file__).resolve().parent
SCORES, PAGE = _HERE / "scores", _HERE.parents[1] / "docs" / "results.md"
# A smoke run downloads nothing, and its figures mean nothing.
SMOKE = ("--trainer.max_steps=1", "--model.rollout.max_new_tokens=8")


def main(arguments: list[str] | None = None) -> None:
    args = _parse(arguments)
    folder = (args.folder or Path("runs/methods" + "-smoke" * args.smoke)).resolve()
    chosen = [EXPERIMENTS[name] for name in dict.fromkeys(args.names or EXPERIMENTS)]
    shown, scores, target = list(EXPERIMENTS.values()), SCORES, args.page or PAGE
    if args.smoke:
        shown = chosen = [replace(each, seeds=1) for each in chosen]
        scores, target = folder / "scores", args.page or folder / "results.md"
    # The runs import methods from benchmarks/ and examples/.
    paths = [str(_HERE.parents[1]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    for experiment in chosen:
        if not args.no_runs:
            seeds = (
                range(args.seeds[0], args.seeds[1] + 1) if args.seeds else range(experiment.seeds)
            )
            overrides = [*SMOKE, *experiment.smoke] if args.smoke else []
            materials.prepare(experiment, folder, args.smoke)
            with chdir(folder):
                commands.warm_up(experiment, SMOKE if args.smoke else ())
                commands.train(experiment, seeds, overrides, args.workers)
                commands.test(experiment, seeds, overrides, args.workers)
        (table := ScoreTable(experiment, scores)).record(folder / experiment.name)
        print(page.details(table))
        page.update(target, [ScoreTable(each, scores) for each in shown])
    print(f"Wrote {target}")


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help=f"of {', '.join(EXPERIMENTS)} (default: all)")
    add("--folder", type=Path, help="for the models and the runs (default: runs/methods)")
    add("--page", type=Path, help="the Markdown file to update (default: docs/results.md)")
    add("--workers", type=int, default=2, help="runs at once (default: 2)")
    add("--seeds", type=int, nargs=2, metavar=("FIRST", "LAST"), help="run only these seeds")
    add("--no-runs", action="store_true", help="store any finished runs' scores, and start none")
    add("--smoke", action="store_true", help="a step of each arm, into runs/methods-smoke")
    args = parser.parse_args(arguments)
    for name in args.names:
        require(
            name in EXPERIMENTS, f"There is no experiment '{name}'. {suggest(name, EXPERIMENTS)}"
        )
    require(args.workers >= 1, "--workers must be at least 1.")
    require(
        not args.seeds or 0 <= args.seeds[0] <= args.seeds[1],
        "--seeds takes the first seed and the last, such as `--seeds 0 1`.",
    )
    return args


if __name__ == "__main__":
    try:
        main()
    except CohortError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
