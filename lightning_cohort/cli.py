"""The command line."""

import argparse
import inspect
import os
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from lightning import seed_everything
from lightning.pytorch.cli import LightningCLI

from lightning_cohort import methods, recipe, tasks
from lightning_cohort.console import is_speaker
from lightning_cohort.data.datamodule import BenchmarkSettings, CohortDataModule
from lightning_cohort.errors import CohortError, require
from lightning_cohort.evaluation.held_out import ValidationSettings
from lightning_cohort.module import CohortModule
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer import OptimizerSettings
from lightning_cohort.policies.settings import LoraSettings, PolicySettings
from lightning_cohort.rollout.callback import RolloutCallback
from lightning_cohort.rollout.vllm_settings import VllmSettings
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.settings import build
from lightning_cohort.trainer import CohortTrainer

_COMMANDS = ("fit", "validate", "predict")
_SECTIONS = {
    "rollout": RolloutCallback,
    "loss": LossSettings,
    "optimizer": OptimizerSettings,
    "validation": ValidationSettings,
}
_BUILT_IN = {
    "model.method": [getattr(methods, name) for name in methods.__all__ if name != "Method"],
    "model.task": [getattr(tasks, name) for name in tasks.__all__ if name[1:].endswith("Task")],
}


class _CLI(LightningCLI):
    def __init__(self, args: list[str]) -> None:
        parser = {"exit_on_error": False, "allow_abbrev": False}
        about = {"prog": "lightning-cohort", "description": "Train models that teach each other."}
        super().__init__(
            CohortModule,
            CohortDataModule,
            trainer_class=CohortTrainer,
            args=args,
            seed_everything_default=0,
            parser_kwargs=parser | about | {command: dict(parser) for command in _COMMANDS},
            save_config_callback=None,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        return {command: {"model", "datamodule"} for command in _COMMANDS}

    def _parse_ckpt_path(self) -> None:
        """A checkpoint never overrides the recipe."""

    def _set_seed(self) -> None:
        config = self.config[self.config["subcommand"]]
        seed = config["seed_everything"]
        require(
            not isinstance(seed, bool) and 0 <= seed < 2**32,
            f"seed_everything is {seed}. Give a whole number from 0, so that the run can resume.",
        )
        seed_everything(seed, verbose=False)

    def instantiate_classes(self) -> None:
        # Built once here for errors that name their key, which jsonargparse's would not.
        model = self.config[self.config["subcommand"]]["model"].as_dict()
        for name, cls in _SECTIONS.items():
            build(cls, model[name], f"model.{name}")
        for name, policy in model["policies"].items():
            build(PolicySettings, policy, f"model.policies.{name}")
        try:
            super().instantiate_classes()
        except ValueError as error:  # jsonargparse buries a constructor's error in its own.
            cause: BaseException | None = error
            while cause is not None and not isinstance(cause, CohortError):
                cause = cause.__cause__
            raise cause or error from None

    def _prepare_subcommand_kwargs(self, subcommand: str) -> dict[str, Any]:
        arguments = super()._prepare_subcommand_kwargs(subcommand)
        if subcommand == "predict":
            del arguments["datamodule"]
            arguments["output"] = arguments["output"] or "-"
        return arguments

    def before_fit(self) -> None:
        self.trainer.recipe = self._resolved_recipe  # type: ignore[attr-defined]

    def _resolved_recipe(self) -> str:
        config = self.config["fit"].clone()
        config["trainer.default_root_dir"] = self.trainer.default_root_dir
        config["trainer.precision"] = self.trainer.precision
        resolved = yaml.safe_load(self._parser("fit").dump(config, format="yaml"))
        resolved.pop("ckpt_path", None)
        # Lightning may drop a key of its own some day, so one left at its default is not written.
        ours, parser = inspect.signature(CohortTrainer).parameters, self._parser("fit")
        resolved["trainer"] = {
            key: value
            for key, value in resolved["trainer"].items()
            if key in ours or value != parser.get_default(f"trainer.{key}")
        }
        resolved["model"].pop("allow_changes", None)
        return yaml.safe_dump(resolved, sort_keys=False, allow_unicode=True)


class _Loader(_CLI):
    """Builds what `predict` needs, and runs nothing."""

    def _run_subcommand(self, subcommand: str) -> None:
        pass


def load_run(folder: str | os.PathLike[str], overrides: Sequence[str] = ()) -> tuple[Any, Any]:
    """The trainer and the module of a run folder's recipe. No weights are loaded yet."""
    config = RunFolder(Path(folder).expanduser()).config
    require(
        config.is_file(),
        f"{folder} has no config.yaml. Name a run folder that the command line made. For a run "
        "made in Python, call `predict` on a CohortTrainer with that default_root_dir.",
    )
    args = ["predict", "--config", str(config), f"--trainer.default_root_dir={config.parent}"]
    # One device, since more would start the calling script again.
    args += ["--trainer.strategy=auto", "--trainer.devices=1", "--trainer.num_nodes=1"]
    with _parsing():
        built = _Loader(_with_layered_recipe([*args, "--questions=", *overrides]))
    return built.trainer, built.model


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="LightningCLI's args parameter")
            warnings.filterwarnings("ignore", module="lightning.pytorch.cli")
            yield
    except argparse.ArgumentError as error:
        raise CohortError(_explain(str(error))) from None


def main(args: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if args is None else args) or ["--help"]
    if str(Path.cwd()) not in sys.path:  # For class_path, as under `python -m`.
        sys.path.append(str(Path.cwd()))
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    try:
        with _parsing():
            _CLI(_with_layered_recipe(args))
    except CohortError as error:
        if is_speaker() or not error.on_every_rank:
            print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
    except KeyboardInterrupt:
        sys.exit(130)


def _with_layered_recipe(args: list[str]) -> list[str]:
    """Replace the --config arguments by one: jsonargparse alone would not merge their policies."""
    if args[0] not in _COMMANDS or {"-h", "--help"} & set(args):
        return args
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    finder.add_argument("-c", "--config", action="append", default=[])
    found, overrides = finder.parse_known_args(args[1:])
    # Naming each section makes its defaults part of the resolved recipe.
    model: dict[str, Any] = {name: {} for name in _SECTIONS} | {"task": {"class_path": "MathTask"}}
    merged, overrides = recipe.interpolate(
        *recipe.override(recipe.layer(found.config, {"model": model}), overrides)
    )
    text = yaml.safe_dump(merged, sort_keys=False)
    return [args[0], "--config", text, *overrides]


def _explain(message: str) -> str:
    """Cut jsonargparse's account of every type it tried down to the key and the fix."""
    key = ".".join(re.findall(r"(?:Parser key \"|Group ')([\w.]+)", message))
    unknown = re.search(
        r"[Oo]ption '([^']+)' is not accepted|does not accept option '([^']+)'"
        r"|[Uu]nrecognized arguments: --([^\s=]+)",
        message,
    )
    if unknown:
        path = ".".join(filter(None, (key, *unknown.groups())))
        known = _known_keys()
        wrong = next((part for part in path.split(".") if part not in known), "")
        near = get_close_matches(wrong, known, n=1, cutoff=0.7)
        hint = f"Did you mean '{near[0]}'?" if near else "docs/recipes.md lists every key."
        return f"Unknown key {path}. {hint}"
    if key in _BUILT_IN and "abstract" in message:
        return f"{key} is incomplete: a Task needs `extract`, and a Method needs `score`."
    if key in _BUILT_IN and re.search("import|subclass|No module|no attribute", message):
        names = ", ".join(cls.__name__ for cls in _BUILT_IN[key])
        cause = message.strip().splitlines()[-1].strip(" -")
        given = re.search(r"(?:import path string:|No module named|no attribute) (\S+)", message)
        cause = f"cannot find {given[1]}" if given else cause
        return f"{key}: {cause}. Use one of {names}, or your.module.Class."
    expected = re.findall(r"Expected an? (?:<class '(\w+)'>|typing\.Literal\[(.*?)\])", message)
    kinds = dict.fromkeys(kind or choices for kind, choices in expected if kind != "NoneType")
    values = re.findall(r"(?:Got|Given) value: (?!NestedArg)(.*)", message)
    if key and kinds and values:
        return f"{key} is {values[0]}, but must be {' or '.join(kinds)}."
    return " ".join(message.split())[:600]


def _known_keys() -> set[str]:
    classes = [CohortTrainer, CohortModule, CohortDataModule, PolicySettings, LoraSettings]
    classes += [VllmSettings, BenchmarkSettings]
    classes += [*_SECTIONS.values(), *_BUILT_IN["model.method"], *_BUILT_IN["model.task"]]
    keys = {name for cls in classes for name in inspect.signature(cls).parameters}
    return keys | {*recipe.TOP_KEYS, "class_path", "init_args"}
