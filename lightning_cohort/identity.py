"""What a checkpoint records about its run, and the refusal to resume a different one."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lightning_cohort.errors import CohortError, require, suggest
from lightning_cohort.hashing import run_seed

if TYPE_CHECKING:
    from lightning_cohort.module import CohortModule

CHECKPOINT_KEY = "lightning_cohort"
# Format 2 names a multimodal model's adapter tensors as the publisher's class does.
FORMAT_VERSION = 2


def describe(module: "CohortModule", data: Any, trainer: Any, training: bool) -> dict[str, Any]:
    """The facts that must hold across a resume, under the names that `allow_changes` takes.

    Validation needs only the same models.
    """
    facts = {
        f"{name}.{key}": value
        for name, policy in module.cohort.policies.items()
        for key, value in policy.identity.items()
        if training or key != "prompt"
    }
    if training:
        facts |= {f"{name}.noise": p.noise for name, p in module.cohort.policies.items()}
        facts |= data.identity | {
            "max_steps": trainer.max_steps,
            "seed_everything": run_seed(),
            "method": type(module.method).__name__,
            "task": type(module.task).__name__,
            "task.instruction": getattr(module.task, "instruction", None),
            "images": any(policy.is_shown_images for policy in module.cohort.policies.values()),
            "policy_order": list(module.cohort.policies),
        }
    return facts


def record(module: "CohortModule", data: Any, trainer: Any) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "trainable": [policy.name for policy in module.cohort.trainable],
        "optimizer": module.optimizer_settings.name,
        "models": {name: p.settings.model for name, p in module.cohort.policies.items()},
        "start_configs": {name: p.start_config_json for name, p in module.cohort.policies.items()},
        "identity": describe(module, data, trainer, training=True),
    }


def stored_record(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    require(CHECKPOINT_KEY in checkpoint, "That checkpoint was not written by lightning_cohort.")
    stored = checkpoint[CHECKPOINT_KEY]
    require(
        stored["format_version"] <= FORMAT_VERSION,
        f"The checkpoint has format version {stored['format_version']}, and this release reads "
        f"up to {FORMAT_VERSION}. Upgrade lightning-cohort.",
    )
    return stored


def verify(
    checkpoint: Mapping[str, Any], module: "CohortModule", data: Any, trainer: Any, training: bool
) -> None:
    stored = stored_record(checkpoint)
    require(
        stored["models"].keys() == module.cohort.policies.keys(),
        f"The checkpoint holds the policies {', '.join(stored['models'])}, and the recipe names "
        f"{', '.join(module.cohort.policies)}. To change the cohort, start a new run with each "
        "policy's `adapter` set to its saved folder.",
    )
    require(
        not training or stored["trainable"] == [p.name for p in module.cohort.trainable],
        f"The checkpoint trains {', '.join(stored['trainable'])}. `frozen` cannot change on "
        "resume; start a new run with each policy's `adapter` set to its saved folder.",
    )
    require(
        not training or stored["optimizer"] == module.optimizer_settings.name,
        f"The checkpoint holds the state of {stored['optimizer']}. model.optimizer.name cannot "
        "change on resume.",
    )
    then, now = {"images": False} | stored["identity"], describe(module, data, trainer, training)
    for name in module.allow_changes:
        require(name in then, f"model.allow_changes names '{name}'. {suggest(name, then)}")
    changed = [k for k in now if then.get(k, now[k]) != now[k] and k not in module.allow_changes]
    if changed:
        raise CohortError(
            "The run differs from its checkpoint:\n"
            + "".join(f"  {key} was {then[key]}, and is now {now[key]}\n" for key in changed)
            + "Undo the change, or accept it with --model.allow_changes "
            + f"'[{', '.join([*module.allow_changes, *changed])}]'"
        )
