"""The part of a run's recipe that a model card shows: what decided the policy's weights."""

import re
from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import Any

import yaml

from lightning_cohort.analysis.shown_settings import shown, without_folders
from lightning_cohort.core.describe import describe
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer_settings import OptimizerSettings
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.run.folder import RunFolder, read_mapping
from lightning_cohort.tasks.tool_settings import TOOL_SETTINGS

_ROLLOUT = ("temperature", "top_p", "max_new_tokens", "stop", "max_resample_times")
_DATA = ("train", "val", "imitation", "batch_size")
_PATHS = ("train", "val", "imitation", "path", "stored", "adapter")


def card_settings(folder: RunFolder, config: Path, local_models: Collection[str]) -> str:
    """One of the folder's recipes as YAML, without the machine's settings and the defaults."""
    recipe = read_mapping(config)
    model, plain = recipe.get("model") or {}, asdict(PolicySettings(model=""))
    del plain["lora"]  # The adapter's shape is shown even if it is the default.
    kept = {
        section: {
            name: {k: v for k, v in _changed(each, plain).items() if not k.startswith("api")}
            for name, each in (model.get(section) or {}).items()
        }
        for section in ("policies", "assistants")
    }
    kept |= {key: _class_with_arguments(model.get(key)) for key in ("method", "task")}
    kept["rollout"] = _only(model.get("rollout"), _ROLLOUT)
    kept["loss"] = _changed(model.get("loss"), describe(LossSettings()))
    optimizer = model.get("optimizer")
    kept["optimizer"] = _only(optimizer, ("lr",)) | _changed(
        optimizer, describe(OptimizerSettings())
    )
    settings = {
        "seed_everything": recipe.get("seed_everything"),
        "trainer": _only(recipe.get("trainer"), ("max_steps", "precision")),
        "model": _filled(kept),
        "data": _only(recipe.get("data"), _DATA),
    }
    settings = without_paths(shown(_filled(settings), "", folder.read_status()), local_models)
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def without_paths(value: Any, local_models: Collection[str], key: str = "") -> Any:
    """The setting with only the last part of each path, even of a relative one."""
    if isinstance(value, dict):
        return {name: without_paths(item, local_models, name) for name, item in value.items()}
    if isinstance(value, list):
        return [without_paths(item, local_models, key) for item in value]
    if not isinstance(value, str) or "/" not in value:
        return value
    is_hub_id_or_url = re.fullmatch(r"[\w-]+/[\w-]+|.*://.*", value)
    is_file = key in _PATHS and not is_hub_id_or_url
    if is_file or value in local_models or value.startswith(("./", "../")):
        return f".../{PurePath(value).name}"
    return without_folders(value)


def _class_with_arguments(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return choice
    arguments = _filled(choice.get("init_args") or {})
    has_tools = arguments.get("tools") or arguments.get("environment_factory")
    idle = {"workers"} if has_tools else {"workers", *TOOL_SETTINGS}
    return _filled(choice | {"init_args": {k: v for k, v in arguments.items() if k not in idle}})


def _changed(given: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in _filled(given or {}).items() if k not in defaults or v != defaults[k]}


def _only(given: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    return _filled({key: (given or {}).get(key) for key in keys})


def _filled(given: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if value not in (None, {})}
