"""The part of a run's recipe that a model card shows: what decided the policy's weights."""

import os
import re
from dataclasses import asdict
from pathlib import PurePath
from typing import Any

import yaml

from lightning_cohort.analysis.shown_settings import shown, without_folders
from lightning_cohort.core.describe import describe, map_text
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer_settings import OptimizerSettings
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.run.folder import RunFolder, read_mapping
from lightning_cohort.tasks.tool_settings import TOOL_SETTINGS

_ROLLOUT = ("temperature", "top_p", "max_new_tokens", "stop", "max_resample_times")
_DATA = ("train", "val", "imitation", "batch_size")
_PATHS = ("train", "val", "imitation", "path", "stored")


def card_settings(folder: RunFolder) -> str:
    """YAML, without the machine's settings and the defaults. It is "" with no config.yaml."""
    if not (recipe := read_mapping(folder.config)):
        return ""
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
        "data": _file_names(_only(recipe.get("data"), _DATA)),
    }
    settings = map_text(shown(_filled(settings), "", folder.read_status()), without_paths)
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def without_paths(text: str) -> str:
    """`without_folders`, for a relative path too, if it begins with a dot or exists here."""
    is_relative = re.match(r"\.\.?/", text) or ("/" in text[1:] and os.path.lexists(text))
    return without_folders(f"/./{text.lstrip('/')}" if is_relative else text)


def _class_with_arguments(choice: Any) -> Any:
    if not isinstance(choice, dict):
        return choice
    arguments = _filled(choice.get("init_args") or {})
    has_tools = arguments.get("tools") or arguments.get("environment_factory")
    idle = {"workers"} if has_tools else {"workers", *TOOL_SETTINGS}
    return _filled(choice | {"init_args": {k: v for k, v in arguments.items() if k not in idle}})


def _file_names(value: Any, key: str = "") -> Any:
    """Only the last part of each data file's path, even of a relative one."""
    if isinstance(value, dict):
        return {name: _file_names(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_file_names(item, key) for item in value]
    is_file = key in _PATHS and isinstance(value, str) and "://" not in value
    return f".../{PurePath(value).name}" if is_file and re.search(r"/.*\.", value) else value


def _changed(given: Any, defaults: dict[str, Any]) -> dict[str, Any]:
    return {k: v for k, v in _filled(given or {}).items() if k not in defaults or v != defaults[k]}


def _only(given: Any, keys: tuple[str, ...]) -> dict[str, Any]:
    return _filled({key: (given or {}).get(key) for key in keys})


def _filled(given: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in given.items() if value not in (None, {})}
