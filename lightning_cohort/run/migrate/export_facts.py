"""Recover `ExportFacts` from the recipe, for a checkpoint that an earlier release wrote.

Only our own classes are used, so nothing is imported from the run's folder.
"""

from collections.abc import Mapping
from typing import Any

from lightning_cohort import methods, tasks
from lightning_cohort.core.callables import listed
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.secrets import FROM_ENVIRONMENT
from lightning_cohort.data import question_templates
from lightning_cohort.records import PASSAGES, Problem
from lightning_cohort.run.export_facts import STOP_NOT_STORED, citation_of, followup_caveat

_TEXT_AFTER_QUESTION = ("MathTask", "QATask", "TextTask")
_RECOVERED = (
    "An earlier release wrote the checkpoint, so the template was made from the run's config.yaml, "
    "and was not checked on its data. That file may hold values of environment variables."
)
_PASS_THE_REST = (
    "If the run's rows had a system message or earlier turns, pass them before the question."
)
_PASS_PASSAGES = "If they had a passage, or Alpaca's `input`, pass it under its column's name."
_NO_DECODING = "The run's token limit and stop texts are not known."


def recover_export_facts(
    name: str, record: Mapping[str, Any], recipe: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields of one policy's `ExportFacts`. `recipe` is empty if the run's is not at hand."""
    answering, model = record["validation"], recipe.get("model") or {}
    if name not in (model.get("policies") or {}):
        why = "an earlier release wrote the checkpoint, and its own config.yaml is not beside it"
        return {
            "why_no_prompt": why,
            **{key: answering[key] for key in ("temperature", "top_p") if answering.get(key)},
            "is_decoding_whole": False,
            "caveats": [_NO_DECODING],
        }
    rollout, validation = model.get("rollout") or {}, model.get("validation") or {}
    sampled = (validation.get("temperature"), rollout.get("temperature"), 1.0)
    method, stop = _built_in(methods, model.get("method")), listed(rollout.get("stop") or [])
    stored_stop = [text for text in stop if FROM_ENVIRONMENT not in text]
    question, caveats = _question_template(recipe.get("data") or {})
    if stored_stop != stop:
        caveats.append(STOP_NOT_STORED)
    if method is methods.Agon and not model["method"].get("init_args", {}).get("hidden_opponent"):
        caveats.append(followup_caveat("Agon"))
    return {
        **_prompt(model["policies"][name], record["identity"][f"{name}.prompt"]),
        **_task_template(model.get("task"), record["identity"]),
        **(citation_of(method) if method else {}),
        **question,
        "temperature": next(x for x in (answering.get("temperature"), *sampled) if x is not None),
        "top_p": answering.get("top_p") or validation.get("top_p") or rollout.get("top_p", 1.0),
        "max_new_tokens": rollout.get("max_new_tokens"),
        "stop": stored_stop,
        "is_decoding_whole": stored_stop == stop,
        "is_supervised": method and method.requirements.supervised,
        "caveats": [_RECOVERED, *caveats],
    }


def _question_template(data: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The question as the scored data built it, and its caveats. The data's columns are unknown."""
    source = data.get("val") or data.get("train")
    settings = source if isinstance(source, dict) else {}
    named = question_templates.named_template(source)
    if FROM_ENVIRONMENT in named:
        return {}, ["Build the question as the run's columns.question did.", _PASS_THE_REST]
    if named:
        return {"question_template": question_templates.from_template(named)}, [_PASS_THE_REST]
    if "generator" in settings or "question" in (settings.get("columns") or {}):
        return {}, [_PASS_THE_REST]
    possible = [*PASSAGES, "input"]
    template = question_templates.with_passages(possible)
    found = {"question_template": template, "possible_columns": possible}
    return found, [_PASS_THE_REST, _PASS_PASSAGES]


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
