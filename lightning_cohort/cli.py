"""The command line. It imports nothing heavy until a command runs, so help is quick."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from lightning_cohort.console import is_speaker
from lightning_cohort.errors import CohortError, require, suggest

_TRAINING = ("fit", "validate", "predict")
_OVERRIDES = (
    "Any recipe key can follow, as in --model.optimizer.lr 3e-5. docs/recipes.md lists the keys, "
    "and `fit --help-all` prints them."
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CohortError(f"{message}. See `{self.prog} --help`.")


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    top = _Parser(
        prog="lightning-cohort",
        description="Train language models that learn from each other.",
        epilog="Start with: lightning-cohort fit --config quickstart",
    )
    commands = top.add_subparsers(metavar="COMMAND")

    def command(name: str, job: str, takes_recipe: bool = True) -> argparse.ArgumentParser:
        epilog = _OVERRIDES if takes_recipe else None
        parser = commands.add_parser(
            name, help=job, description=job, epilog=epilog, allow_abbrev=False
        )
        parser.set_defaults(**{"overrides": []} if takes_recipe else {})
        if takes_recipe:
            about = "a YAML file or a bundled recipe's name; several merge, and later ones win"
            parser.add_argument(
                "-c", "--config", action="append", default=[], metavar="R", help=about
            )
        return parser

    checkpoint = "a checkpoint, or `last` for the run folder's"
    add = command("fit", "train a cohort").add_argument
    add("--ckpt_path", metavar="C", help="`last` resumes the run; a checkpoint's path branches it")
    add("--print_config", action="store_true", help="print the resolved recipe, and stop")

    add = command("validate", "score held-out problems, with intervals").add_argument
    add("--ckpt_path", metavar="C", help=checkpoint)
    add("--compare", metavar="true", help="also score the start, and give the paired difference")

    add = command("predict", "answer new questions, by a cascade or a vote").add_argument
    add("--ckpt_path", metavar="C", help=checkpoint)
    add("--questions", metavar="FILE", required=True, help="any source that data.val takes")
    add("--output", metavar="FILE", help="a new JSONL file (default: stdout)")
    add("--team", help="a policy or a team (default: the best on data.val)")
    add("--samples", metavar="N", help="replies to vote over")

    command("plan", "check a recipe and estimate its memory, loading no weights").add_argument(
        "--memory_gb",
        type=float,
        metavar="GB",
        help="the card to plan for (default: this machine's)",
    )

    add = command("probe", "find out which models would make a useful pair").add_argument
    add("--models", nargs="+", default=[], metavar="M", help="candidates, beside the recipe's")
    add("--problems", type=int, default=200, metavar="N", help="from data.train (default: 200)")
    add("--samples", type=int, default=8, metavar="N", help="replies in a vote (default: 8)")
    add("--output", metavar="FOLDER", help="for probe.json and probe.png (default: in runs/probes)")

    add = command("rephrase", "write a column of reworded questions", False).add_argument
    add("--model", required=True, help="a hub id or a folder")
    add("--questions", metavar="FILE", required=True, help="any source that data.train takes")
    add("--output", metavar="FILE", required=True, help="a new JSONL file")
    add("--column", default="rephrased", help="the new column's name (default: rephrased)")
    add("--quantization", choices=["nf4", "int8"])
    add("--max_new_tokens", type=int, default=512, metavar="N", help="(default: 512)")

    add = command("export", "write one policy as an adapter or a merged model", False).add_argument
    add("run", metavar="RUN", help="a run folder, or a checkpoint")
    add("--output", metavar="FOLDER", required=True, help="a new folder")
    add("--policy", help="needed if the run has several")
    add("--best", action="store_true", help="take its best on data.val, and not its last")
    add("--merge", action="store_true", help="write a whole model, and not a PEFT adapter")
    add("--dtype", choices=["float32", "bfloat16", "float16"], default="float32", help="if merged")
    add("--model", help="where the base model is now, if it has moved")

    add = command("report", "write one HTML page of curves and transcripts", False).add_argument
    add("runs", nargs="+", metavar="RUN", help="run folders")
    add("--output", metavar="FILE", help="(default: report.html in the first run folder)")

    add = command(
        "doctor", "check this machine's installation and device, offline", False
    ).add_argument
    add("--speed", action="store_true", help="also measure tokens per second and peak memory")

    add = command("recipes", "list the bundled recipes, or copy one out", False).add_argument
    add("name", nargs="?", help="the recipe to copy")
    add("--output", metavar="FILE", help="(default: NAME.yaml)")
    return top, commands.choices


def _run(args: list[str]) -> None:
    top, parsers = _parsers()
    if not args or args[0] in ("-h", "--help"):
        top.parse_args(["--help"])
    name, *rest = args
    require(name in parsers, f"There is no command '{name}'. {suggest(name, parsers)}")
    if name in _TRAINING and not {"-h", "--help"} & set(rest):
        args = ["--help" if arg == "--help-all" else arg for arg in args]
        import_module("lightning_cohort.commands.training").run(args)
        return
    options, overrides = parsers[name].parse_known_args(rest)
    given = vars(options)
    if "overrides" in given:
        given["overrides"] = [*(f"--config={recipe}" for recipe in given.pop("config")), *overrides]
    elif overrides:
        parsers[name].error(f"unknown argument {overrides[0]}")
    import_module(f"lightning_cohort.commands.{name}").run(**given)


def main(args: Sequence[str] | None = None) -> None:
    if str(Path.cwd()) not in sys.path:  # For class_path, as under `python -m`.
        sys.path.append(str(Path.cwd()))
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    try:
        _run(list(sys.argv[1:] if args is None else args))
    except CohortError as error:
        if is_speaker() or not error.on_every_rank:
            print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)
