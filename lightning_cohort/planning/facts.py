"""The facts by which a run and its scores are compared with others (see core/alike.py)."""

from collections.abc import Iterable, Mapping
from typing import Any

from lightning_cohort.core.alike import CODE
from lightning_cohort.core.code import fingerprint_code, is_built_in
from lightning_cohort.core.describe import describe
from lightning_cohort.core.hashing import fingerprint, run_seed
from lightning_cohort.core.masking import comparable, masked
from lightning_cohort.data.datamodule import CohortDataModule, problems_fingerprint
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.conditions import hashed
from lightning_cohort.rewards.functions import RewardFunction
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.run.identity import FORMAT_VERSION
from lightning_cohort.tasks import Task
from lightning_cohort.tasks.tool_settings import TOOL_SETTINGS

Code = Mapping[str, str]
"""The fingerprints of a user's own code in a run."""


def code_fingerprints(collector: Collector, sets: Iterable[HeldOutSet]) -> Code:
    """Keyed by `method`, `task`, `reward_funcs.NAME`, and each held-out set's key for its task."""

    def of_task(task: Task) -> str | None:
        toolbox = collector.sampler.toolbox(task)
        return fingerprint_code(task, *toolbox.callables) if toolbox else fingerprint_code(task)

    method = collector.method
    # Any argument of a method may change how its own `answer` plays.
    arguments = None if is_built_in(method.answer) else describe(method)["init_args"]
    found = {"method": fingerprint_code(method, arguments), "task": of_task(collector.task)}
    for name, each in collector.scoring.rewards.functions.items():
        if isinstance(each, RewardFunction):
            found[f"reward_funcs.{name}"] = fingerprint_code(each.function)
    found |= {held.key: of_task(held.task) for held in sets}
    return {key: digest for key, digest in found.items() if digest}


def models_record(collector: Collector) -> dict[str, Any]:
    """The part of a checkpoint's record that must match to validate or predict."""
    cohort = collector.cohort
    # `export` loads a policy's base by this name, which its adapter's config holds too.
    models = {name: policy.settings.model for name, policy in cohort.policies.items()}
    for name in cohort.policies.keys() - cohort.local_policies.keys():
        models[name] = masked(models[name], f"model.policies.{name}.model")
    return {"models": models, "identity": _model_facts(collector, ("prompt", "noise"))}


def training_record(
    collector: Collector, data: CohortDataModule, optimizer: str, max_steps: int, has_images: bool
) -> dict[str, Any]:
    """What a checkpoint stores about its run. The keys of `identity` are `allow_changes`' names."""
    cohort, rewards = collector.cohort, collector.scoring.rewards
    toolbox = collector.sampler.toolbox(collector.task)
    instruction = getattr(collector.task, "instruction", None)
    facts = {
        **_model_facts(collector, ()),
        **data.identity,
        "max_steps": max_steps,
        "seed_everything": run_seed(),
        "method": type(collector.method).__name__,
        "task": type(collector.task).__name__,
        "task.instruction": comparable(instruction, "model.task.instruction"),
        "images": has_images,
        "policy_order": list(cohort.policies),
        "reward_funcs": dict(rewards.weights),
        "reward_funcs.init_args": dict(rewards.arguments),
        "task.tools": [tool["function"]["name"] for tool in toolbox.schemas] if toolbox else [],
    }
    return models_record(collector) | {
        "identity": facts,
        "format_version": FORMAT_VERSION,
        "trainable": [policy.name for policy in cohort.trainable],
        "optimizer": optimizer,
        "start_configs": {k: p.start_config_json for k, p in cohort.local_policies.items()},
    }


def _model_facts(collector: Collector, left_out: tuple[str, ...]) -> dict[str, Any]:
    cohort = collector.cohort
    facts = {
        f"{name}.{key}": value
        for name, model in cohort.handles.items()
        for key, value in (model.identity | {"noise": getattr(model, "noise", 0.0)}).items()
        if key not in left_out
    }
    # Unlike the rest of a prompt, the format can differ in a recipe that nobody has edited.
    return facts | {
        f"{name}.prompt_format": model.settings.prompt_format
        for name, model in cohort.local_models.items()
        if not (model.chat.template.text or name in cohort.averages)
    }


def measurement(
    collector: Collector, held: HeldOutSet, problem_count: int, code: Code
) -> dict[str, Any]:
    """How a set is scored, whichever policies answer it."""
    rollout, settings = collector.sampler.settings, describe(held.task)["init_args"]
    path = "model.task" if held.task is collector.task else f"{held.key}.task"
    irrelevant = {"workers"} if held.task.tool_settings else {"workers", *TOOL_SETTINGS}
    return {
        held.key: hashed(problems_fingerprint(held.problems)),
        "the number of problems scored": problem_count,
        "task": type(held.task).__name__,
        **{
            f"task.{k}": comparable(v, f"{path}.{k}")
            for k, v in settings.items()
            if k not in irrelevant
        },
        **_code_fact("the task", code.get(held.key)),
        **(_reward_facts(collector, code) if held.reward_names else {}),
        "temperature": float(rollout.temperature if held.temperature is None else held.temperature),
        "top_p": float(held.top_p or rollout.top_p),
        "samples": 1 if held.as_deployed else held.samples,
        **({"protocol": held.protocol} if held.protocol else {}),
        "max_new_tokens": held.max_new_tokens or rollout.max_new_tokens,
        "stop": list(rollout.stop or ()),
    }


def answering_facts(collector: Collector, code: Code, has_images: bool) -> dict[str, Any]:
    """What the answers depend on, besides the adapters' weights and the `measurement`."""
    method = collector.method
    return {
        **{
            f"{name}.{key}": value if key == "quantization" else hashed(value)
            for name, model in collector.cohort.handles.items()
            for key, value in model.identity.items()
            if key != "lora"
        },
        "images": has_images,
        "the method's way of answering": method.answer.__qualname__,
        "the method's prompt": hashed(
            fingerprint(method.build_followup_prompt("{problem}", "{quote}"))
        ),
        **_code_fact("the method", code.get("method")),
    }


def _reward_facts(collector: Collector, code: Code) -> dict[str, Any]:
    rewards = collector.scoring.rewards
    found = {f"reward_funcs.{name}": hashed(value) for name, value in rewards.arguments.items()}
    for name in rewards.functions:
        found |= _code_fact(f"reward_funcs.{name}", code.get(f"reward_funcs.{name}"))
    return {"reward_funcs": rewards.weights} | found


def _code_fact(subject: str, digest: str | None) -> dict[str, Any]:
    return {subject + CODE: hashed(digest)} if digest else {}
