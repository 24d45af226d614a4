"""Run each method beside its controls, and write the tables of docs/results.md.

    python -m benchmarks.methods              # all the experiments
    python -m benchmarks.methods agon cosir   # some of them

After an interruption, the same command goes on where it stopped.
"""

import argparse
import os
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from benchmarks.methods import commands, small_models
from benchmarks.methods.experiments import EXPERIMENTS
from benchmarks.methods.materials import MODELS, claim, write_problems
from lightning_cohort.core.errors import CohortError, require, suggest

# A smoke run downloads nothing, and its figures mean nothing.
_SMOKE = ("--trainer.max_steps=1", "--data.batch_size=2", "--model.rollout.max_new_tokens=8")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("names", nargs="*", help=f"of {', '.join(EXPERIMENTS)} (default: all)")
    add("--folder", type=Path, help="for the models and the runs (default: runs/methods)")
    add("--page", type=Path, help="the Markdown file to update (default: docs/results.md)")
    add("--workers", type=int, default=2, help="runs at once (default: 2)")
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
        experiments = [
            replace(e, rates=e.rates[:1], models=e.models or ("llama",), probed=min(e.probed, 4))
            for e in experiments
        ]
        models = {name: replace(spec, max_steps=10) for name, spec in MODELS.items()}
        target = args.page or folder / "results.md"

    claim(folder, models)
    write_problems(folder / "data")
    needed = [name for name in models if any(name in e.models for e in experiments)]
    for name in needed:  # Some start from earlier ones.
        small_models.train(models[name], folder / "models" / name)
    # The runs import remedies.py from there.
    paths = [str(Path(__file__).resolve().parents[2]), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    options = [f"--workers={args.workers}", f"--seeds={1 if args.smoke else 3}"]
    for experiment in experiments:
        with chdir(folder):
            overrides = [*_SMOKE, *experiment.smoke] if args.smoke else []
            tables = commands.run(experiment, overrides, options)
        commands.update_page(target, experiment.name, tables)


if __name__ == "__main__":
    try:
        main()
    except CohortError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
