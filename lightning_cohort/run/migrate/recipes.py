"""Upgrade a stored recipe."""

from copy import deepcopy
from typing import Any

SAMPLES_BEFORE_FORMAT_3 = 4
_FIRST_API_KEYS = {"api_key_env", "api_concurrency", "api_retries", "api_timeout", "api_options"}


def recipe(found: dict[str, Any], is_stored: bool = True) -> dict[str, Any]:
    """Upgrade a recipe that `fit` or `sweep` wrote.

    A user's own recipe, with `is_stored` false, may be a copy of an old config.yaml. Only its
    policies' keys are upgraded, since the old default would leak a secret.
    """
    if not isinstance(found.get("model"), dict):
        return found
    model = deepcopy(found["model"])
    for section in ("policies", "assistants"):
        if isinstance(model.get(section), dict):
            for policy in model[section].values():
                _upgrade_api_keys(policy)
                if is_stored:
                    _upgrade_prompt_format(policy)
    if is_stored:
        _upgrade_method(model)
        _upgrade_validation(model)
    return found | {"model": model}


def _upgrade_api_keys(policy: Any) -> None:
    """Earlier releases wrote `api_key_env: OPENAI_API_KEY` for every policy that named no key.

    Today that line would send the key to the policy's server. Those releases wrote out every
    other `api_` key too, and had no `api_rate_limit_wait`.
    """
    is_written_out = isinstance(policy, dict) and policy.keys() >= _FIRST_API_KEYS
    if not is_written_out or "api_rate_limit_wait" in policy:
        return
    if policy["api_key_env"] == "OPENAI_API_KEY":
        if None in policy.values():  # A run from Python writes nulls, and the commands do not.
            policy["api_key_env"] = None
        else:
            del policy["api_key_env"]
    policy["api_rate_limit_wait"] = 180.0


def _upgrade_prompt_format(policy: Any) -> None:
    """Earlier releases had only the plain prompt. A recipe seldom shows that a model needs none."""
    if isinstance(policy, dict):
        options = policy.get("chat_template_kwargs")
        has_template = isinstance(options, dict) and options.get("chat_template")
        is_unused = policy.get("api") or has_template
        policy.setdefault("prompt_format", "dialogue" if is_unused else "plain")


def _upgrade_method(model: dict[str, Any]) -> None:
    """Add and remove keys, so that the recipe equals that of a new run."""
    name = _class_path(model.get("method"))
    arguments = (name and model["method"].get("init_args")) or {}
    if name == "lightning_cohort.methods.Agon":
        arguments.setdefault("hidden_opponent", False)
    if name == "lightning_cohort.methods.CoSIR":
        arguments.pop("discount", None)
        if "ending_weight" not in arguments:  # Such a run gave no credit for ending a message.
            arguments["ending_weight"] = 0.0
        # CoSIR used to replace the default task, after the recipe had been written.
        if _class_path(model.get("task")) == "lightning_cohort.tasks.MathTask":
            task = "lightning_cohort.tasks.RatingTableTask"
            model["task"] = {"class_path": task, "init_args": {}}


def _upgrade_validation(model: dict[str, Any]) -> None:
    """A recipe with no `average_samples` is of a run that averaged over sampled replies.

    One with no `rollback` is of a run that had none.
    """
    validation = model.get("validation")
    if isinstance(validation, dict):
        validation.setdefault("rollback", False)
    if isinstance(validation, dict) and "average_samples" not in validation:
        validation.setdefault("samples", SAMPLES_BEFORE_FORMAT_3)
        validation["average_samples"] = True


def _class_path(choice: Any) -> str | None:
    return choice.get("class_path") if isinstance(choice, dict) else None
