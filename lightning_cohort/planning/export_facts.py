"""Record how a run's policies answer, since `export` runs none of a recipe's code."""

import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from lightning_cohort.core.code import is_built_in
from lightning_cohort.core.describe import describe, map_text
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.masking import masked, masked_texts
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.evaluation.settings import ValidationSettings
from lightning_cohort.policies.policy import Policy
from lightning_cohort.policies.template import variables_of
from lightning_cohort.records import Problem
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.run.export_facts import PROMPT_SETTINGS, ExportFacts
from lightning_cohort.tasks import Task
from lightning_cohort.tasks.jinja import argument_name

_CHECKED = 1000  # Problems of data.train, and as many of data.val
_NOT_STORED = "holds a secret, a value from the environment or an object, and was not stored"


def export_facts(
    collector: Collector, data: CohortDataModule, validation: ValidationSettings, hardware: Hardware
) -> dict[str, dict[str, Any]]:
    """Each loaded policy's `ExportFacts`, as plain data."""
    if not (policies := collector.cohort.local_policies):
        return {}
    task, method, rollout = collector.task, collector.method, collector.sampler.settings
    held_out = data.held_out_problems("") if "" in data.held_out_names(False) else ()
    problems = [*_spread(data.train_problems), *_spread(held_out)]
    tokenizer = next(iter(policies.values())).source.tokenizer
    toolbox = collector.sampler.toolbox(task)
    tools = json.loads(json.dumps(toolbox.schemas)) if toolbox else []
    temperature, stop = validation.reply_temperature, list(rollout.stop or ())
    shared: dict[str, Any] = _task_template(task, problems, tokenizer) | {
        "tools": masked_texts(tools),
        "columns": sorted({str(name) for problem in problems for name in problem.fields}),
        "temperature": rollout.temperature if temperature is None else temperature,
        "top_p": validation.top_p or rollout.top_p,
        "max_new_tokens": rollout.max_new_tokens,
        "stop": stop if masked(stop, "model.rollout.stop") == stop else [],
        "dtype": str(hardware.dtype).removeprefix("torch."),
        "is_supervised": method.requirements.supervised,
        "citation": method.citation,
    }
    caveats = [f"model.rollout.stop {_NOT_STORED}."] if shared["stop"] != stop else []
    if shared["tools"] != tools:
        caveats.append(f"A part of a tool's description {_NOT_STORED}.")
    return {
        name: asdict(
            ExportFacts(
                **shared,
                **_prompt_settings(policy),
                caveats=[*caveats, *_caveats(collector, policy, problems)],
            )
        )
        for name, policy in policies.items()
    }


def _spread(problems: Sequence[Problem]) -> Sequence[Problem]:
    return problems[:: math.ceil(len(problems) / _CHECKED)] if problems else ()


def _prompt_settings(policy: Policy) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in PROMPT_SETTINGS:
        given = getattr(policy.settings, key)
        stored = masked(describe(given), f"{policy.recipe_key}.{key}")
        if json.dumps(stored) == json.dumps(given, default=repr):
            found[key] = stored
        else:
            found["why_no_prompt"] = f"its {key} {_NOT_STORED}"
    return found


def _task_template(task: Task, problems: Sequence[Problem], tokenizer: Any) -> dict[str, Any]:
    """The task's template, if it gives the task's own prompt for every one of the problems."""
    name, settings = type(task).__name__, task.tool_settings
    if type(task).play is not Task.play:
        return {"why_no_task_template": f"{name} plays a problem with prompts of its own"}
    if settings and hasattr(settings.example_environment, "reset"):
        return {"why_no_task_template": "the environment's `reset` may add to each prompt"}
    examples = [task.hide(problem) for problem in problems] or [Problem("What is 2 + 2?")]
    with suppress(Exception):  # The task's code is given markers, and may raise anything.
        template = task.prompt_template(examples)
        if template and _gives_prompts(template, task, examples, tokenizer):
            if _shows_a_masked_value(task, template):
                return {"why_no_task_template": f"the prompt of {name} {_NOT_STORED}"}
            return {"task_template": template, "checked": len(problems)}
    return {"why_no_task_template": f"{name} writes its prompt by code that is no template"}


def _gives_prompts(template: str, task: Task, examples: Sequence[Problem], tokenizer: Any) -> bool:
    used = variables_of(template)

    def rendered(example: Problem) -> str:
        given = {argument_name(str(k)): v for k, v in task.template_arguments(example).items()}
        given |= {"question": example.question, "image_count": len(example.images)}
        arguments = {key: given[key] for key in used & given.keys()}
        chat = [{"role": "user", "content": ""}]
        return tokenizer.apply_chat_template(
            chat, chat_template=template, tokenize=False, **arguments
        )

    return all(rendered(example) == task.prompt(example) for example in examples)


def _shows_a_masked_value(task: Task, template: str) -> bool:
    """Whether the template holds a secret or a variable's value, among the task's arguments."""
    given, kept = set[str](), set[str]()
    map_text(describe(task), given.add)
    map_text(masked(describe(task), "model.task"), kept.add)
    words = (json.dumps(text.strip(), ensure_ascii=False)[1:-1] for text in given - kept)
    return masked_texts(template) != template or any(word in template for word in words if word)


def _caveats(collector: Collector, policy: Policy, problems: Sequence[Problem]) -> Iterator[str]:
    method, name = collector.method, type(collector.method).__name__
    if not is_built_in(method.answer) or method.default_samples([policy.name]) > 1:
        yield f"{name} has its own way of answering, which may be more than one reply."
    if method.build_followup_prompt("", "") is not None and method.teams():
        yield (
            f"Under {name} this policy also answers after reading another reply. The template "
            "asks it alone, as its scores here do. `predict` and `serve` run the team."
        )
    if policy.settings.system_prompt is None and any(x.system for x in problems):
        yield "The run's data had system messages of its own. Pass yours before the question."
    if not problems:
        yield "The run had no data on which to check the template."
    if collector.task.tool_settings:
        yield "The template offers the run's tools. Your code must run the calls in a reply."
