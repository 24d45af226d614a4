"""The paths in a run's config.yaml, which follow the run folder when it is moved or copied."""

import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning_cohort.core.files import replacing

SWEEP_RECIPE, PLANNED_RECIPE, ARM_FILE = "sweep-recipe.yaml", "recipe.yaml", "arm.json"
_NAME = re.compile(r"config(-until-step-\d+)?\.yaml")
_SIGNS_OF_A_RUN = (".lock", "checkpoints/last.ckpt", "tensorboard/hparams.yaml")
_PATH_KEYS = ("stored", "train", "val", "imitation", "source", "path", "model", "adapter")


def is_saved_recipe(path: Path, recipe: Any) -> bool:
    """Whether `fit` wrote this recipe, and it still lies in a run folder."""
    trainer = recipe.get("trainer") if isinstance(recipe, dict) else None
    return bool(
        _NAME.fullmatch(path.name)
        and isinstance(trainer, dict)
        and trainer.get("default_root_dir")
        and {"precision", "checkpoint_every_minutes"} <= trainer.keys()
        and any((path.parent / sign).exists() for sign in _SIGNS_OF_A_RUN)
    )


def is_sweeps_recipe(path: Path) -> bool:
    """Whether `sweep` wrote this recipe, for itself or for one of its runs."""
    is_runs = path.name == PLANNED_RECIPE and path.with_name(ARM_FILE).exists()
    return is_runs or path.name == SWEEP_RECIPE


def relocated(recipe: dict[str, Any], root: Path) -> dict[str, Any]:
    """A saved recipe, with its run folder and the files that it names in there now at `root`."""
    old = Path(str(recipe["trainer"]["default_root_dir"])).expanduser()

    def follow(key: str, text: str) -> str:
        path = Path(text).expanduser()
        if key == "stored":  # The file's name is a hash of its problems.
            new = root / "data" / path.name
        elif path.is_relative_to(old):
            new = root / path.relative_to(old)
        else:
            return text
        return str(new) if new.exists() else text

    trainer = recipe["trainer"] | {"default_root_dir": str(root)}
    return _map_paths(recipe, follow) | {"trainer": trainer}


def with_own_data(recipe: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Copy the problems that another run stored into `folder`, so that this run outlives it."""

    def copy(key: str, text: str) -> str:
        source = Path(text)
        if key != "stored" or not source.is_file():
            return text
        target = folder / source.name
        if source.resolve() != target.resolve():
            with replacing(target) as draft:
                shutil.copyfile(source, draft)
        return str(target)

    return _map_paths(recipe, copy)


def _map_paths(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(value, dict) and key not in ("columns", "filter", "init_args"):
        return {name: _map_paths(item, change, name) for name, item in value.items()}
    return change(key, value) if isinstance(value, str) and key in _PATH_KEYS else value
