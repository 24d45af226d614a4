"""Recover `ExportFacts` from the recipe, for a checkpoint that an earlier release wrote.

Only our own classes are used, so nothing is imported from the run's folder.
"""

from collections.abc import Mapping
from typing import Any

from lightning_cohort import methods, tasks
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.secrets import FROM_ENVIRONMENT
from lightning_cohort.records import Problem

_TEXT_AFTER_QUESTION = ("MathTask", "QATask", "TextTask")
_RECOVERED = (
    "An earlier release wrote the checkpoint, so the template was made from the run's config.yaml, "
    "and was not checked on its data. That file may hold values of environment variables."
)


def export_facts(name: str, record: Mapping[str, Any], recipe: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of one policy's `ExportFacts`. `recipe` is empty if the folder has none."""
    if "export" in record:
        return dict(record["export"][name])
    answering, model = record["validation"], recipe.get("model") or {}
    if name not in (model.get("policies") or {}):
        why = "an earlier release wrote the checkpoint, and the run's config.yaml is not beside it"
        decoding = {key: answering[key] for key in ("temperature", "top_p") if key in answering}
        return {"why_no_prompt": why, **decoding}
    rollout, validation = model.get("rollout") or {}, model.get("validation") or {}
    sampled = (validation.get("temperature"), rollout.get("temperature"), 1.0)
    method = _built_in(methods, model.get("method"))
    return {
        **_prompt(model["policies"][name], record["identity"][f"{name}.prompt"]),
        **_task_template(model.get("task"), record["identity"]),
        "temperature": next(x for x in (answering.get("temperature"), *sampled) if x is not None),
        "top_p": answering.get("top_p") or validation.get("top_p") or rollout.get("top_p", 1.0),
        "max_new_tokens": rollout.get("max_new_tokens"),
        "stop": [text for text in rollout.get("stop") or () if FROM_ENVIRONMENT not in text],
        "is_supervised": method and method.requirements.supervised,
        "citation": method.citation if method else "",
        "caveats": [_RECOVERED],
    }


def _prompt(policy: Mapping[str, Any], stored: str) -> dict[str, Any]:
    """The policy's prompt settings, if they are those of which the checkpoint has a hash."""
    defaults: dict[str, Any] = {
        "system_prompt": None,
        "chat_template_kwargs": {},
        "answer_prefix": "",
    }
    found = {key: policy.get(key, default) for key, default in defaults.items()}
    options = policy.get("processor_kwargs", {})
    optional = (policy.get("question_column"), options)
    if fingerprint(*found.values(), *(optional if any(optional) else ())) == stored:
        return found | {"processor_kwargs": options}
    why = "config.yaml does not hold the prompt settings that the checkpoint was trained with"
    return {"why_no_prompt": why}


def _task_template(choice: Any, identity: Mapping[str, Any]) -> dict[str, Any]:
    task, name = _built_in(tasks, choice), identity["task"]
    instruction = identity.get("task.instruction") or ""
    if identity.get("task.tools"):
        return {"why_no_prompt": "an earlier release did not store the descriptions of its tools"}
    if (
        task
        and name in (*_TEXT_AFTER_QUESTION, "ChoiceTask")
        and FROM_ENVIRONMENT not in instruction
    ):
        example = Problem("", fields={"choices": ["yes", "no"]})
        return {"task_template": task(instruction=instruction).prompt_template([example])}
    return {"why_no_task_template": f"an earlier release did not store the prompt of {name}"}


def _built_in(package: Any, choice: Any) -> Any:
    path = choice.get("class_path", "") if isinstance(choice, dict) else ""
    name = path.removeprefix(f"{package.__name__}.")
    return getattr(package, name) if name != path and name in package.__all__ else None
