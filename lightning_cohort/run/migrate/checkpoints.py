"""Upgrade a checkpoint."""

from collections.abc import Mapping
from typing import Any

from lightning_cohort.core.callables import listed
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.secrets import without_secrets
from lightning_cohort.run.migrate.recipes import SAMPLES_BEFORE_FORMAT_3


def record(stored: dict[str, Any], checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """What a checkpoint says about its run."""
    if "validation" in stored:
        return stored
    settings = checkpoint.get("hyper_parameters", {})
    samples = (settings.get("validation") or {}).get("samples", SAMPLES_BEFORE_FORMAT_3)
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
