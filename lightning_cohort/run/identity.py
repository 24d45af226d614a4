"""What a checkpoint records about its run, and the refusal to resume a different one."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.hashing import run_seed
from lightning_cohort.core.masking import comparable, masked
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.evaluation.settings import ValidationSettings
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.run import migrate

CHECKPOINT_KEY = "lightning_cohort"
# Format 2 names a multimodal model's adapter tensors as the publisher's class does. Format 3 says
# how the run answers.
FORMAT_VERSION = 3
_SOURCES = ("data.train", "data.val", "data.imitation")
_BEFORE_THEY_EXISTED = {"images": False, "reward_funcs": {}, "task.tools": []}
_READ_DIFFERENTLY = (
    "If the files are the same, they may read differently than in the release that wrote the "
    "checkpoint. A prompt column now wins over a question column, and a context, passage, article "
    "or body column opens the question; `columns: {question: question}` undoes both. CHANGELOG.md "
    "lists the other changes.\n"
)


def record(
    collector: Collector, data: CohortDataModule | None, optimizer: str, max_steps: int
) -> dict[str, Any]:
    """What a checkpoint stores about its run. The keys of `identity` are `allow_changes`' names.

    With no `data`, it is only what must match to validate or predict: the same models.
    """
    policies, players = collector.cohort.local_policies, collector.cohort.policies
    facts = {
        f"{name}.{key}": value
        for name, policy in collector.cohort.handles.items()
        for key, value in (policy.identity | {"noise": getattr(policy, "noise", 0.0)}).items()
        if data is not None or key not in ("prompt", "noise")
    }
    # `export` loads a policy's base by this name, which its adapter's config holds too.
    models = {name: policy.settings.model for name, policy in players.items()}
    for name in players.keys() - policies.keys():
        models[name] = masked(models[name], f"model.policies.{name}.model")
    if data is None:
        return {"models": models, "identity": facts}
    toolbox = collector.sampler.toolbox(collector.task)
    instruction = getattr(collector.task, "instruction", None)
    facts |= data.identity | {
        "max_steps": max_steps,
        "seed_everything": run_seed(),
        "method": type(collector.method).__name__,
        "task": type(collector.task).__name__,
        "task.instruction": comparable(instruction, "model.task.instruction"),
        "images": any(policy.is_shown_images for policy in policies.values()),
        "policy_order": list(players),
        "reward_funcs": dict(collector.scoring.rewards.weights),
        "reward_funcs.init_args": dict(collector.scoring.rewards.arguments),
        "task.tools": [tool["function"]["name"] for tool in toolbox.schemas] if toolbox else [],
    }
    return {
        "models": models,
        "identity": facts,
        "format_version": FORMAT_VERSION,
        "reads_layouts": True,
        "trainable": [policy.name for policy in collector.cohort.trainable],
        "optimizer": optimizer,
        "start_configs": {name: policy.start_config_json for name, policy in policies.items()},
    }


def _masked(facts: Mapping[str, Any]) -> dict[str, Any]:
    """The facts of a checkpoint that may hold the environment's values, as `record` gives them."""
    paths = {"task.instruction": ["model.task.instruction"]}
    for name in (key.removesuffix(".revision") for key in facts if key.endswith(".revision")):
        paths[f"{name}.revision"] = [f"model.{x}.{name}.model" for x in ("policies", "assistants")]
    return {key: reduce(comparable, paths.get(key, ()), value) for key, value in facts.items()}


def stored_record(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    require(CHECKPOINT_KEY in checkpoint, "That checkpoint was not written by lightning_cohort.")
    stored = checkpoint[CHECKPOINT_KEY]
    require(
        stored["format_version"] <= FORMAT_VERSION,
        f"The checkpoint has format version {stored['format_version']}, and this release reads "
        f"up to {FORMAT_VERSION}. Upgrade lightning-cohort.",
    )
    return migrate.record(stored, checkpoint)


def answering(validation: ValidationSettings, rollout: RolloutSettings) -> dict[str, Any]:
    """What a checkpoint stores under `validation`: how its policies answer alone."""
    if validation.average_samples:
        return {"samples": validation.samples, "average_samples": True}
    decoding = {
        "temperature": validation.reply_temperature,
        "top_p": validation.top_p or rollout.top_p,
    }
    return {"samples": validation.samples, "average_samples": False, **decoding}


def verify(
    checkpoint: Mapping[str, Any], record: Mapping[str, Any], allowed: Sequence[str]
) -> None:
    """Refuse a checkpoint that differs from the run's current `record`."""
    stored = stored_record(checkpoint)
    current = {**stored, **record}
    require(
        stored["models"].keys() == record["models"].keys(),
        f"The checkpoint holds the policies {', '.join(stored['models'])}, and the recipe names "
        f"{', '.join(record['models'])}. To change the cohort, start a new run with each "
        "policy's `adapter` set to its saved folder.",
    )
    require(
        stored["trainable"] == current["trainable"],
        f"The checkpoint trains {', '.join(stored['trainable'])}. `frozen` cannot change on "
        "resume; start a new run with each policy's `adapter` set to its saved folder.",
    )
    require(
        stored["optimizer"] == current["optimizer"],
        f"The checkpoint holds the state of {stored['optimizer']}. model.optimizer.name cannot "
        "change on resume.",
    )
    then, now = _BEFORE_THEY_EXISTED | _masked(stored["identity"]), record["identity"]
    for name in allowed:
        require(name in then, f"model.allow_changes names '{name}'. {suggest(name, then)}")
    changed = [k for k in now if then.get(k, now[k]) != now[k] and k not in allowed]
    if changed:
        is_reread = not stored.get("reads_layouts") and {*changed} & {*_SOURCES}
        raise CohortError(
            "The run differs from its checkpoint:\n"
            + "".join(f"  {key} was {then[key]}, and is now {now[key]}\n" for key in changed)
            + (_READ_DIFFERENTLY if is_reread else "")
            + "Undo the change, or accept it with --model.allow_changes "
            + f"'[{', '.join([*allowed, *changed])}]'"
        )


def warn_of_old_prompts(checkpoint: Mapping[str, Any], cohort: Cohort) -> None:
    is_old = stored_record(checkpoint)["format_version"] == 1
    for name, policy in cohort.local_policies.items():
        if is_old and policy.chat.differs_from_format_1(policy.is_shown_images):
            warn(
                f"Policy '{name}' is now prompted with its model's own chat template and thinking "
                "marks, which the release that wrote this checkpoint did not use. Scores from "
                "before and after this point cannot be compared."
            )
