"""Upgrade a stored recipe."""

from contextlib import suppress
from typing import Any

SAMPLES_BEFORE_FORMAT_3 = 4
_FIRST_API_KEYS = {"api_key_env", "api_concurrency", "api_retries", "api_timeout", "api_options"}


def recipe(stored: dict[str, Any]) -> dict[str, Any]:
    """A recipe that `fit` or `sweep` wrote."""
    return without_default_key(_with_average_samples(_with_agons_opponent(stored)))


def without_default_key(stored: dict[str, Any]) -> dict[str, Any]:
    """Earlier releases wrote `api_key_env: OPENAI_API_KEY` for every policy that named no key.

    Today that line would send the key to the policy's server. Those releases wrote out every
    other `api_` key too, and had no `api_rate_limit_wait`.
    """
    model = stored.get("model")
    if not isinstance(model, dict):
        return stored
    upgraded = {
        section: {name: _policy(policy) for name, policy in model[section].items()}
        for section in ("policies", "assistants")
        if isinstance(model.get(section), dict)
    }
    return stored | {"model": model | upgraded}


def _with_agons_opponent(stored: dict[str, Any]) -> dict[str, Any]:
    """With the newer key at its default, the recipe equals that of a new run."""
    with suppress(KeyError, TypeError):
        method = stored["model"]["method"]
        if method["class_path"] == "lightning_cohort.methods.Agon":
            arguments = dict(method["init_args"])
            arguments.setdefault("hidden_opponent", False)
            upgraded = {"method": method | {"init_args": arguments}}
            return stored | {"model": stored["model"] | upgraded}
    return stored


def _policy(stored: Any) -> Any:
    is_written_out = isinstance(stored, dict) and stored.keys() >= _FIRST_API_KEYS
    if not is_written_out or "api_rate_limit_wait" in stored:
        return stored
    upgraded = stored | {"api_rate_limit_wait": 180.0}
    if stored["api_key_env"] == "OPENAI_API_KEY":
        upgraded["api_key_env"] = None
        if None not in stored.values():  # The commands write no nulls, and a run from Python does.
            del upgraded["api_key_env"]
    return upgraded


def _with_average_samples(stored: dict[str, Any]) -> dict[str, Any]:
    """Today a stored recipe always has that key."""
    model = stored.get("model")
    validation = model.get("validation") if isinstance(model, dict) else None
    if not isinstance(validation, dict) or "average_samples" in validation:
        return stored
    upgraded = {"samples": SAMPLES_BEFORE_FORMAT_3} | validation | {"average_samples": True}
    return stored | {"model": stored["model"] | {"validation": upgraded}}
