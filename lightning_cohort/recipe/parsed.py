"""A recipe as typed settings, from which a command builds the objects that it needs."""

import inspect
import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Self

from lightning_cohort.core.callables import listed
from lightning_cohort.core.describe import describe
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.core.masking import masked, move_to_environment
from lightning_cohort.recipe import layering

if TYPE_CHECKING:
    from lightning_cohort.core.hardware import Hardware
    from lightning_cohort.data.datamodule import CohortDataModule
    from lightning_cohort.training.module import CohortModule
    from lightning_cohort.training.trainer import CohortTrainer


class Recipe:
    """Layered recipes and overrides, read once. Making one imports torch and sets the global seed.

    Args:
        args: Command-line arguments: `--config`, and overrides such as `--model.method=TTRL`.
        overrides: More overrides, such as {"model.method.group_size": 4}, which come last. A text
            is read as it would be on the command line.
        file: A recipe to put beneath all of those.

    Attributes:
        args: The recipe's own flags among `args`.
        other_args: The rest of `args`, with their interpolations resolved.
    """

    def __init__(
        self,
        args: Sequence[str] = (),
        overrides: Mapping[str, Any] | None = None,
        file: Path | None = None,
    ) -> None:
        given, others = layering.split_arguments(args)
        self.args = [f"--{key}={text}" for key, text in given]
        if file:
            given.insert(0, ("config", str(file)))
        given += [(key, describe(value)) for key, value in (overrides or {}).items()]
        changes, self.other_args = layering.resolve(given, others)

        from lightning_cohort.recipe.sections import read_sections

        self._whole = read_sections(changes)
        self._trainer, self._model, self._data = self._whole.parts.values()

    @classmethod
    def of_run(cls, run: str | os.PathLike[str], overrides: Mapping[str, Any]) -> Self:
        """The recipe that a run folder stores."""
        from lightning_cohort.run.folder import RunFolder

        config = RunFolder(Path(run).expanduser()).config
        require(
            config.is_file(),
            f"{run} has no config.yaml. Name a run folder; a sweep has one for each arm and seed.",
        )
        return cls(overrides=overrides, file=config)

    @cached_property
    def config(self) -> Any:
        """Every key as an attribute, as in `config.trainer.max_steps`."""
        return _as_attributes(self._whole.as_recipe(with_nulls=True))

    @property
    def data(self) -> "CohortDataModule":
        return self._data.instance

    @property
    def model_arguments(self) -> dict[str, Any]:
        """The module's arguments, for a command that needs no method."""
        return self._model.arguments

    def module(self, **changes: Any) -> "CohortModule":
        return self._model.cls(**self._model.all_arguments(**changes))

    def trainer(self, **changes: Any) -> "CohortTrainer":
        try:
            arguments = self._trainer.all_arguments(**changes)
        except ValueError:
            _refuse_failing_logger(self._trainer.values["logger"])
            raise
        trainer = self._trainer.cls(**arguments)
        trainer.recipe = self.resolved()
        return trainer

    def hardware(self) -> "Hardware":
        """One device, for a command that samples with no Trainer."""
        from lightning_cohort.core.hardware import Hardware

        return Hardware.choose(self.config.trainer.accelerator, self.config.trainer.precision)

    def resolved(self) -> dict[str, Any]:
        """The contents of config.yaml: the recipe with every default and no secret."""
        return masked(self._stored())

    def printable(self) -> dict[str, Any]:
        """What --print_config shows: every key, even those that are null, and no secret."""
        return masked(self._whole.as_recipe(with_nulls=True))

    def for_child_process(self) -> dict[str, Any]:
        """The resolved recipe, which names an environment variable for each plain-text secret."""
        move_to_environment(self._stored())
        return self.resolved()

    def _stored(self) -> dict[str, Any]:
        """The keys that repeat the run."""
        recipe = self._whole.as_recipe(with_nulls=False)
        recipe.pop("ckpt_path", None)
        recipe["model"].pop("allow_changes", None)
        # Lightning may drop a key of its own some day, so one left at its default is not written.
        ours = inspect.signature(self._trainer.cls).parameters
        recipe["trainer"] = {
            key: value
            for key, value in recipe["trainer"].items()
            if key in ours or value != self._trainer.signature.defaults[key]
        }
        return recipe


def _refuse_failing_logger(given: Any) -> None:
    """Build each alone, since jsonargparse buries a constructor's error among a union's others."""
    from jsonargparse import ArgumentParser, Namespace
    from lightning.pytorch.loggers import Logger

    parser = ArgumentParser()
    parser.add_argument("--logger", type=Logger)
    for each in listed(given):
        if isinstance(each, Namespace):
            try:
                parser.instantiate(Namespace(logger=each))
            except Exception as error:
                name, reason = each.class_path.rpartition(".")[2], first_line(error)
                raise CohortError(f"trainer.logger: {name} cannot start: {reason}") from None


def _as_attributes(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return SimpleNamespace(**{str(key): _as_attributes(item) for key, item in value.items()})
