"""Bring what an earlier release stored to today's form, as it is read. No file is changed.

Each function takes the plain data of one kind of file, and returns data of today's form unchanged.

Before format 3, validation sampled every reply, and `accuracy` was the mean over the samples.
Such a run goes on that way, by `model.validation.average_samples`.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from lightning_cohort.core.callables import listed
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.secrets import without_secrets
from lightning_cohort.evaluation.caveats import picked_caveat
from lightning_cohort.evaluation.conditions import CODE
from lightning_cohort.evaluation.decoding import Decoding

_SAMPLES_BEFORE_FORMAT_3 = 4
_FIRST_API_KEYS = {"api_key_env", "api_concurrency", "api_retries", "api_timeout", "api_options"}


def record(stored: dict[str, Any], checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """What a checkpoint says about its run."""
    if "validation" in stored:
        return stored
    settings = checkpoint.get("hyper_parameters", {})
    samples = (settings.get("validation") or {}).get("samples", _SAMPLES_BEFORE_FORMAT_3)
    stored = stored | {"identity": _without_hashed_secrets(stored["identity"], settings)}
    return stored | {"validation": {"samples": samples, "average_samples": True}}


def _without_hashed_secrets(facts: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A fingerprint of a reward function's arguments left out fewer secrets than it does today."""
    if not (hashes := facts.get("reward_funcs.init_args")):
        return facts
    entries = listed(settings.get("method", {}).get("init_args", {}).get("reward_funcs"))
    arguments = [entry.get("init_args") for entry in entries if isinstance(entry, dict)]
    today = {fingerprint(each): fingerprint(without_secrets(each)) for each in arguments}
    return facts | {"reward_funcs.init_args": {k: today.get(v, v) for k, v in hashes.items()}}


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
    upgraded = {"samples": _SAMPLES_BEFORE_FORMAT_3} | validation | {"average_samples": True}
    return stored | {"model": stored["model"] | {"validation": upgraded}}


def conditions(history: dict[int, dict[str, Any]]) -> dict[int, dict[str, Any]]:
    """conditions.json. Code that was not fingerprinted is taken to be the first that was."""
    upgraded, later = {}, dict[str, Any]()
    for step in sorted(history, reverse=True):
        upgraded[step] = later | history[step]
        later = {key: value for key, value in upgraded[step].items() if key.endswith(CODE)}
    return {step: history[step] if _has_code(history[step]) else upgraded[step] for step in history}


def scores(stored: dict[str, Any]) -> dict[str, Any]:
    """A file of scores/."""
    if stored.get("decodings"):
        return stored
    names = dict.fromkeys(key.partition("/")[0] for key in stored["values"])
    decoding = _decoding(stored["measurement"])
    decodings = dict.fromkeys(names, decoding)
    if "ensemble" in stored["teams"]:  # Its members shared the samples, with at least one each.
        members = max(1, len(names.keys() - {*stored["teams"]}))
        replies = max(1, decoding.replies // members) * members
        decodings["ensemble"] = decoding._replace(replies=replies)
    return stored | {"decodings": decodings, "averages_samples": True}


def best_score(stored: dict[str, Any]) -> dict[str, Any]:
    """A best adapter's score.json."""
    if "caveats" in stored:
        return stored
    known = stored.get("conditions")
    return stored | {
        "metric": stored.get("metric", "accuracy"),
        "decoding": str(_decoding(known)) if known else "decoding not stored",
        "problems": known["the number of problems scored"] if known else None,
        "caveats": [picked_caveat("This adapter")],
    }


def _has_code(found: Mapping[str, Any]) -> bool:
    return any(key.endswith(CODE) for key in found)


def _decoding(measurement: Mapping[str, Any]) -> Decoding:
    of_task = (measurement.get(f"task.{kind}") or {} for kind in ("messages", "answers"))
    temperature = max(
        measurement["temperature"] if own.get("temperature") is None else own["temperature"]
        for own in of_task
    )
    top_p = measurement.get("top_p", 1.0) if temperature else 1.0
    return Decoding(float(temperature), top_p, measurement.get("samples", 1))
