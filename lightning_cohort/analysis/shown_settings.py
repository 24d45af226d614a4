"""A run's settings as a model card, a report or a comparison may print them.

Those pages are passed on and published, so they show less than the run folder holds.
"""

import re
from pathlib import PurePath
from typing import Any

import yaml

from lightning_cohort.core.describe import NOT_STORED, map_text
from lightning_cohort.core.secrets import FROM_ENVIRONMENT, without_secrets
from lightning_cohort.run.folder import RunFolder, read_mapping

HIDDEN = "<not shown>"
_URL = re.compile(r"\w+://\S+")
_PATHS = ("train", "val", "imitation", "source", "path", "stored", "default_root_dir", "adapter")
_NAMES = (
    *("class_path", "model", "revision", "generator", "split", "reward_funcs", "tools"),
    *("environment_factory", "target_modules", "precision", "engine", "schedule", "loss_type"),
    *("normalization", "bonus_form", "metric_for_best_model", "topology", "quantization"),
    *("strategy", "accelerator", "devices", "kl_estimator", "kl_tokens", "name", "reward"),
    *("importance_sampling_level", "protocol", "sandbox"),
)


def shown_recipe(folder: RunFolder) -> str:
    """config.yaml's text, or "" if the folder has none."""
    if not (recipe := read_mapping(folder.config)):
        return ""
    recipe = map_text(shown(recipe, "", folder.is_masked), without_folders)
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)


def without_folders(text: str) -> str:
    """An absolute path tells of the machine and its user, so only its last part is shown."""
    is_path = re.fullmatch(r"~?(/[^/\n]+){2,}/?", text)
    return f".../{PurePath(text).name}" if is_path else text


def shown(value: Any, key: str, is_masked: bool) -> Any:
    """A setting with no secret and no URL, since a URL's host or path may be the secret.

    Args:
        key: The name that the setting stands under.
        is_masked: Whether the run stored interpolations. Otherwise any of its texts may have come
            from the environment, and only names of models, classes and files are shown.
    """
    return _hide(without_secrets(value, key), key, is_masked)


def _hide(value: Any, key: str, is_masked: bool) -> Any:
    if isinstance(value, dict):
        return {name: _hide(item, name, is_masked) for name, item in value.items()}
    if isinstance(value, list):
        return [_hide(item, key, is_masked) for item in value]
    if not isinstance(value, str) or value.startswith(NOT_STORED):
        return value
    text = _URL.sub(lambda url: url[0] if FROM_ENVIRONMENT in url[0] else HIDDEN, value)
    if is_masked or key in _NAMES or not text:
        return text
    return PurePath(text).name if key in _PATHS else HIDDEN
