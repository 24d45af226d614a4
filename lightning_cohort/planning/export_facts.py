"""Record how a run's policies answer, since `export` runs none of a recipe's code."""

import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

from lightning_cohort.core.code import is_built_in
from lightning_cohort.core.describe import describe
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.core.masking import masked, masked_texts
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.evaluation.settings import ValidationSettings
from lightning_cohort.planning.template_check import (
    Rows,
    earlier_messages,
    task_template,
    whole_check,
)
from lightning_cohort.policies.policy import Policy
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.run.export_facts import (
    NOT_STORED,
    PROMPT_SETTINGS,
    STOP_NOT_STORED,
    ExportFacts,
    citation_of,
    followup_caveat,
)

T = TypeVar("T")
_SAMPLED = 1000  # Rows of data.train, and as many of data.val, whose user message is checked
_CHECKED_WHOLE = 100  # Of those, the rows whose whole prompt is checked, for each policy


def record_export_facts(
    collector: Collector, data: CohortDataModule, validation: ValidationSettings, hardware: Hardware
) -> dict[str, dict[str, Any]]:
    """Each loaded policy's `ExportFacts`, as plain data."""
    if not (policies := collector.cohort.local_policies):
        return {}
    task, method, rollout = collector.task, collector.method, collector.sampler.settings
    held_out = data.held_out_problems("") if "" in data.held_out_names(False) else ()
    problems = [*_sample(data.train_problems, _SAMPLED), *_sample(held_out, _SAMPLED)]
    sources = [data.hparams.get(key) for key in ("val", "train")]  # These have no secrets.
    rows = Rows(problems, sources, next(iter(policies.values())).source.tokenizer)
    toolbox = collector.sampler.toolbox(task)
    tools = json.loads(json.dumps(toolbox.schemas)) if toolbox else []
    temperature, stop = validation.reply_temperature, list(rollout.stop or ())
    stored_stop = masked(stop, "model.rollout.stop")  # One text, if a variable gave the whole list
    shared: dict[str, Any] = {
        **task_template(collector, rows),
        **citation_of(type(method)),
        "question_template": rows.template,
        "tools": masked_texts(tools),
        "columns": sorted({str(name) for problem in problems for name in problem.fields}),
        "temperature": rollout.temperature if temperature is None else temperature,
        "top_p": validation.top_p or rollout.top_p,
        "max_new_tokens": rollout.max_new_tokens,
        "stop": [text for text in stop if isinstance(stored_stop, list) and text in stored_stop],
        "dtype": str(hardware.dtype).removeprefix("torch."),
        "is_supervised": method.requirements.supervised,
    }
    shared["is_decoding_whole"] = shared["stop"] == stop
    caveats = [] if shared["is_decoding_whole"] else [STOP_NOT_STORED]
    if shared["tools"] != tools:
        caveats.append(f"A part of a tool's description {NOT_STORED}.")
    picked, found = _sample(range(len(problems)), _CHECKED_WHOLE), {}
    for name, policy in policies.items():
        facts = ExportFacts(
            **shared,
            **_prompt_settings(policy),
            **earlier_messages(problems, policy.settings.system_prompt is not None),
            caveats=[*caveats, *_caveats(collector, policy, rows)],
        )
        found[name] = asdict(replace(facts, **whole_check(facts, policy, collector, rows, picked)))
    return found


def _sample(items: Sequence[T], size: int) -> list[T]:
    """A random sample, since a stride can miss every other row. It is the same in each run."""
    picked = random.Random(0).sample(range(len(items)), min(size, len(items)))
    return [items[index] for index in sorted(picked)]


def _prompt_settings(policy: Policy) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key in PROMPT_SETTINGS:
        given = getattr(policy.settings, key)
        stored = masked(describe(given), f"{policy.recipe_key}.{key}")
        if json.dumps(stored) == json.dumps(given, default=repr):
            found[key] = stored
        else:
            found["why_no_prompt"] = f"its {key} {NOT_STORED}"
    return found


def _caveats(collector: Collector, policy: Policy, rows: Rows) -> Iterator[str]:
    method, name = collector.method, type(collector.method).__name__
    if not is_built_in(method.answer) or method.default_samples([policy.name]) > 1:
        yield f"{name} has its own way of answering, which may be more than one reply."
    if method.build_followup_prompt("", "") is not None and method.teams():
        yield followup_caveat(name)
    if not rows.is_whole:
        columns = dict.fromkeys(name for each in rows.problems for name in each.prompt_columns)
        yield (
            f"The run built its questions from the columns {', '.join(columns)}, in a way that the "
            "template cannot repeat. Build the question as the run did, and pass it whole."
        )
    if not rows.problems:
        yield "The run had no data on which to check the template."
    if collector.task.tool_settings:
        yield "The template offers the run's tools. Your code must run the calls in a reply."
