"""A parsed recipe, from which a command builds only the objects that it needs."""

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

from jsonargparse import ArgumentParser

from lightning_cohort.core.masking import masked, move_to_environment
from lightning_cohort.recipe.layering import recipe_arguments

if TYPE_CHECKING:
    from lightning_cohort.core.hardware import Hardware
    from lightning_cohort.training.module import CohortModule
    from lightning_cohort.training.trainer import CohortTrainer


class Recipe:
    """Importing this module does not import torch. Making a Recipe does."""

    def __init__(
        self,
        args: Sequence[str],
        parser: ArgumentParser | None = None,
        defaults: dict[str, Any] | None = None,
    ) -> None:
        """Parse --config and overrides, along with any arguments that `parser` already has."""
        if parser is None:
            parser = ArgumentParser(exit_on_error=False)
            parser.add_argument("--config", action="config")
        self._schema, self._parser = import_module("lightning_cohort.recipe.schema"), parser
        self.args = recipe_arguments(args)
        self.config = self._schema.parse(parser, args, defaults or {})
        self._built = self._schema.instantiate(parser, self.config)
        self._schema.use_default_task(parser, args, self.config, self._built)
        self.data = self._built.data

    def module(self, **changes: Any) -> "CohortModule":
        return self._schema.CohortModule(**vars(self._built.model) | changes)

    def trainer(self, **changes: Any) -> "CohortTrainer":
        trainer = self._schema.CohortTrainer(**vars(self._built.trainer) | changes)
        trainer.recipe = self.resolved()
        return trainer

    def resolved(self) -> dict[str, Any]:
        """With every default and no secret, as config.yaml has it."""
        return masked(self._schema.dump(self._parser, self.config))

    def for_child_process(self) -> dict[str, Any]:
        """The resolved recipe, which names an environment variable for each plain-text secret."""
        move_to_environment(self._schema.dump(self._parser, self.config))
        return self.resolved()

    def hardware(self) -> "Hardware":
        """One device, for a command that samples with no Trainer."""
        from lightning_cohort.core.hardware import Hardware

        return Hardware.choose(self.config.trainer.accelerator, self.config.trainer.precision)
