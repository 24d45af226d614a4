"""A recipe's `trainer`, `model` and `data` as typed settings."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Lt
from lightning import seed_everything

from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.recipe.layering import Change
from lightning_cohort.recipe.schema import Settings, by_name, read_choice
from lightning_cohort.tasks import MathTask, Task
from lightning_cohort.training.module import CohortModule
from lightning_cohort.training.trainer import CohortTrainer

CLASSES = {"trainer": CohortTrainer, "model": CohortModule, "data": CohortDataModule}
MODEL_SECTIONS = ("rollout", "loss", "optimizer", "validation")


@dataclass
class TopLevel:
    """The keys beside `trainer`, `model` and `data`.

    Args:
        seed_everything: Seeds the new adapters, the order of the data and all sampling.
        ckpt_path: A checkpoint to start from, or `last` for the run folder's.
    """

    seed_everything: Annotated[int, Ge(0), Lt(2**32)] = 0
    ckpt_path: str | None = None


def read_sections(changes: list[Change]) -> Settings:
    """The whole recipe, whose parts are the three sections."""
    top = by_name(changes, "")
    own = {key: by_name(top.pop(key, []), key) for key in CLASSES}
    whole = Settings(TopLevel, top, "")
    seed_everything(whole.values.seed_everything, verbose=False)  # Before any class is built
    whole.parts["trainer"] = Settings(CohortTrainer, own["trainer"], "trainer")
    whole.parts["model"] = _read_model(own["model"])
    whole.parts["data"] = Settings(CohortDataModule, own["data"], "data")
    return whole


def _read_model(changes: dict[str, list[Change]]) -> Settings:
    """The task is read last, since the method chooses its class where the recipe names none."""
    for name in MODEL_SECTIONS:  # Naming each makes its defaults a part of config.yaml.
        changes.setdefault(name, []).append(Change((), {}))
    task = changes.pop("task", [])
    model = Settings(CohortModule, changes, "model")
    method = model.parts["method"]
    model.parts["task"] = read_choice(
        Task, task, "model.task", lambda: method.instance.default_task() if method else MathTask
    )
    return model
