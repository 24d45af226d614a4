"""Upgrade a checkpoint.

Format 2 names a multimodal model's adapter tensors as the publisher's class does. Format 3 says how
the run answers.
"""

from collections.abc import Callable, Mapping
from typing import Any

from lightning_cohort.core.callables import listed
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.masking import comparable
from lightning_cohort.core.secrets import without_secrets
from lightning_cohort.run.migrate.recipes import SAMPLES_BEFORE_FORMAT_3

_LATER_FACTS = {"images": False, "reward_funcs": {}, "task.tools": []}
_READ_DIFFERENTLY = (
    "An earlier release wrote the checkpoint, and may have read the same files differently. "
    "CHANGELOG.md says how to read them as before."
)
_PROMPTS_CHANGED = (
    "The release that wrote this checkpoint did not use a processor's chat template for text, or a "
    "model's own thinking marks in an answer_prefix. If your models have either, scores from "
    "before and after this point cannot be compared."
)
_PLAIN_PROMPT = (
    "An earlier release wrote the checkpoint, and gave '{}' a plain prompt. Give it "
    "`prompt_format: plain`, or use the run's own config.yaml."
)
_COSIR_CHANGED = (
    "CoSIR's rewards have changed since this checkpoint was written, and are now the paper's. "
    "Rewards and surprisal from before and after this step cannot be compared."
)


def record(stored: dict[str, Any], checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """What a checkpoint says about its run, with two more keys.

    `warnings` are for whoever loads the checkpoint. `hints` explain why a fact may differ.
    """
    hints = _plain_prompt_hints(stored)
    stored = stored | {"identity": stored["identity"] | dict.fromkeys(hints, "plain")}
    upgraded: dict[str, Any] = stored | {"warnings": [], "hints": hints}
    if "validation" in stored:
        return upgraded
    settings = checkpoint.get("hyper_parameters", {})
    samples = (settings.get("validation") or {}).get("samples", SAMPLES_BEFORE_FORMAT_3)
    facts = _LATER_FACTS | _without_hashed_secrets(stored["identity"], settings)
    if stored["format_version"] == 1:
        upgraded["warnings"].append(_PROMPTS_CHANGED)
    if facts.get("method") == "CoSIR" and "cosir_has_papers_rewards" not in checkpoint:
        upgraded["warnings"].append(_COSIR_CHANGED)
    return upgraded | {
        "identity": _without_environment(facts),
        "validation": {"samples": samples, "average_samples": True},
        "hints": upgraded["hints"]
        | dict.fromkeys(("data.train", "data.val", "data.imitation"), _READ_DIFFERENTLY),
    }


def _plain_prompt_hints(stored: Mapping[str, Any]) -> dict[str, str]:
    """A hint for each model with no chat template, if the run is older than `prompt_format`."""
    if any("prompt_format" in facts for facts in stored.get("export", {}).values()):
        return {}
    names = (
        key.removesuffix(".chat_template")
        for key, value in stored["identity"].items()
        if key.endswith(".chat_template") and value == fingerprint(None)
    )
    hints = {f"{name}.prompt_format": _PLAIN_PROMPT.format(name) for name in names}
    return {key: hint for key, hint in hints.items() if key not in stored["identity"]}


def tensors(
    stored: Mapping[str, Any], local_names: Mapping[str, Callable[[str], str]]
) -> dict[str, Any]:
    """A checkpoint's state_dict. Format 1 has the names of a multimodal model's text-only class.

    `local_names` has, for each policy, the function that gives a tensor's name in its base.
    """
    upgraded = {}
    for key, tensor in stored.items():
        owner, slash, name = key.rpartition("/")
        local_name = local_names.get(owner.partition("/")[0], str)
        upgraded[owner + slash + local_name(name)] = tensor
    return upgraded


def rate(stored: dict[str, Any] | None, group: Mapping[str, Any]) -> dict[str, Any]:
    """A policy's learning rate. Earlier releases had a number, in the optimizer's parameter group.

    Format 1 may have only its latest rate, and not the peak.
    """
    return stored or {"fixed": group.get("initial_lr", group["lr"])}


def _without_environment(facts: dict[str, Any]) -> dict[str, Any]:
    """Before format 3, a fact held the values of the environment variables that it came from."""
    upgraded = dict(facts)
    for key in facts:
        if key == "task.instruction":
            upgraded[key] = comparable(facts[key], "model.task.instruction")
        elif key.endswith(".revision"):
            name = key.removesuffix(".revision")
            for section in ("policies", "assistants"):
                upgraded[key] = comparable(upgraded[key], f"model.{section}.{name}.model")
    return upgraded


def _without_hashed_secrets(facts: dict[str, Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """A fingerprint of a reward function's arguments left out fewer secrets than it does today."""
    if not (hashes := facts.get("reward_funcs.init_args")):
        return facts
    entries = listed(settings.get("method", {}).get("init_args", {}).get("reward_funcs"))
    arguments = [entry.get("init_args") for entry in entries if isinstance(entry, dict)]
    today = {fingerprint(each): fingerprint(without_secrets(each)) for each in arguments}
    return facts | {"reward_funcs.init_args": {k: today.get(v, v) for k, v in hashes.items()}}
