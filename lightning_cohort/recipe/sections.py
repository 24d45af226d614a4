"""A recipe's `trainer`, `model` and `data` as typed settings, and as plain data again."""

import inspect
from dataclasses import dataclass
from typing import Annotated, Any

from annotated_types import Ge, Lt
from lightning import seed_everything

from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.recipe.layering import Change
from lightning_cohort.recipe.schema import Settings, by_name, read_choice, read_settings
from lightning_cohort.tasks import MathTask, Task
from lightning_cohort.training.module import CohortModule
from lightning_cohort.training.trainer import CohortTrainer

CLASSES = {"trainer": CohortTrainer, "model": CohortModule, "data": CohortDataModule}
MODEL_SECTIONS = ("rollout", "loss", "optimizer", "validation")


@dataclass
class _TopLevel:
    seed_everything: Annotated[int, Ge(0), Lt(2**32)] = 0
    ckpt_path: str | None = None


class Sections:
    def __init__(self, changes: list[Change]) -> None:
        top = by_name(changes, "")
        own = {key: by_name(top.pop(key, []), key) for key in CLASSES}
        self._top = read_settings(_TopLevel, top, "").values
        seed_everything(self._top.seed_everything, verbose=False)  # Before any class is built
        self.trainer = read_settings(CohortTrainer, own["trainer"], "trainer")
        self.model = _read_model(own["model"])
        self.data = read_settings(CohortDataModule, own["data"], "data")

    def as_recipe(self, with_nulls: bool) -> dict[str, Any]:
        sections = (self.trainer, self.model, self.data)
        return self._top.as_dict() | {each.key: each.as_recipe(with_nulls) for each in sections}

    def stored(self) -> dict[str, Any]:
        """The keys that repeat the run."""
        recipe = self.as_recipe(with_nulls=False)
        del recipe["ckpt_path"]
        recipe["model"].pop("allow_changes", None)
        # Lightning may drop a key of its own some day, so one left at its default is not written.
        ours = inspect.signature(CohortTrainer).parameters
        recipe["trainer"] = {
            key: value
            for key, value in recipe["trainer"].items()
            if key in ours or value != self.trainer.signature.defaults[key]
        }
        return recipe


def _read_model(changes: dict[str, list[Change]]) -> Settings:
    """The task is read last, since the method chooses its class where the recipe names none."""
    for name in MODEL_SECTIONS:  # Naming each makes its defaults a part of config.yaml.
        changes.setdefault(name, []).append(Change((), {}))
    task = changes.pop("task", [])
    model = read_settings(CohortModule, changes, "model")
    method = model.parts["method"]
    model.parts["task"] = read_choice(
        Task, task, "model.task", lambda: method.instance.default_task() if method else MathTask
    )
    return model
