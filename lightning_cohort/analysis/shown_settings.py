"""A run's settings as a model card, a report or a comparison may print them.

Those pages are passed on and published, so they show less than the run folder holds.
"""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import yaml

from lightning_cohort.core.describe import map_text
from lightning_cohort.core.secrets import FROM_ENVIRONMENT, without_secrets
from lightning_cohort.run.folder import RunFolder, read_mapping
from lightning_cohort.run.migrate.folders import HIDDEN, without_environment


def shown_recipe(folder: RunFolder) -> str:
    """config.yaml's text, or "" if the folder has none."""
    if not (recipe := read_mapping(folder.config)):
        return ""
    recipe = map_text(shown(recipe, "", folder.read_status()), without_folders)
    return yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True)


def without_folders(text: str) -> str:
    """Shorten an absolute path to its last part, since the rest may name the user or machine."""
    is_path = re.fullmatch(r"~?(/[^/\n]+){2,}/?", text)
    return f".../{PurePath(text).name}" if is_path else text


def shown(value: Any, key: str, status: Mapping[str, Any]) -> Any:
    """The setting under `key`, with no secret and no URL, whose host or path may be the secret."""
    value = map_text(without_secrets(value, key), _without_urls)
    return without_environment(value, key, status)


def _without_urls(text: str) -> str:
    return re.sub(r"\w+://\S+", lambda url: url[0] if FROM_ENVIRONMENT in url[0] else HIDDEN, text)
