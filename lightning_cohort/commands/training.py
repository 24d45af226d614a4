"""fit, validate and predict, and the objects that a recipe describes, through LightningCLI."""

import argparse
import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import yaml
from lightning import seed_everything
from lightning.pytorch.cli import LightningCLI

from lightning_cohort import methods, recipe, tasks
from lightning_cohort.commands.explain import explain
from lightning_cohort.data.datamodule import BenchmarkSettings, CohortDataModule
from lightning_cohort.errors import CohortError, require
from lightning_cohort.evaluation.held_out import ValidationSettings
from lightning_cohort.module import CohortModule
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer import OptimizerSettings
from lightning_cohort.policies.settings import LoraSettings, PolicySettings
from lightning_cohort.rollout.callback import RolloutCallback
from lightning_cohort.rollout.vllm_settings import VllmSettings
from lightning_cohort.settings import build
from lightning_cohort.trainer import CohortTrainer

_COMMANDS = ("fit", "validate", "predict")
ONE_DEVICE = ("--trainer.strategy=auto", "--trainer.devices=1", "--trainer.num_nodes=1")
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
    """Builds everything, and runs nothing."""

    def _run_subcommand(self, subcommand: str) -> None:
        pass


def load(args: Sequence[str]) -> tuple[Any, Any, Any]:
    """The trainer, the module and the data that a command line describes, with no weights yet."""
    with _parsing():
        built = _Loader(_with_layered_recipe(["validate", *args]))
    return built.trainer, built.model, built.datamodule


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="LightningCLI's args parameter")
            warnings.filterwarnings("ignore", module="lightning.pytorch.cli")
            yield
    except argparse.ArgumentError as error:
        raise CohortError(explain(str(error), _BUILT_IN, _known_keys())) from None


def run(args: list[str]) -> None:
    with _parsing():
        _CLI(_with_layered_recipe(args))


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


def _known_keys() -> set[str]:
    classes = [CohortTrainer, CohortModule, CohortDataModule, PolicySettings, LoraSettings]
    classes += [VllmSettings, BenchmarkSettings]
    classes += [*_SECTIONS.values(), *_BUILT_IN["model.method"], *_BUILT_IN["model.task"]]
    keys = {name for cls in classes for name in inspect.signature(cls).parameters}
    return keys | {*recipe.TOP_KEYS, "class_path", "init_args"}
