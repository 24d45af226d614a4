"""What a checkpoint records about its run, and the refusal to resume a different run."""

from collections.abc import Mapping, Sequence
from typing import Any

from lightning_cohort.core.alike import differences
from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.run import migrate

CHECKPOINT_KEY = "lightning_cohort"
FORMAT_VERSION = 3


def stored_record(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """What a checkpoint says about its run, in today's form."""
    require(CHECKPOINT_KEY in checkpoint, "That checkpoint was not written by lightning_cohort.")
    stored = checkpoint[CHECKPOINT_KEY]
    require(
        stored["format_version"] <= FORMAT_VERSION,
        f"The checkpoint has format version {stored['format_version']}, and this release reads "
        f"up to {FORMAT_VERSION}. Upgrade lightning-cohort.",
    )
    return migrate.record(stored, checkpoint)


def verify(stored: Mapping[str, Any], record: Mapping[str, Any], allowed: Sequence[str]) -> None:
    """Refuse a checkpoint whose `stored` record differs from the run's, unless that is allowed."""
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
    then = stored["identity"]
    for name in allowed:
        require(name in then, f"model.allow_changes names '{name}'. {suggest(name, then)}")
    found = differences(then, record["identity"], shared_only=True)
    if changed := [each for each in found if each.key not in allowed]:
        keys = [each.key for each in changed]
        lines = [
            "The run differs from its checkpoint:",
            *(f"  {key} was {before}, and is now {after}" for key, before, after in changed),
            *dict.fromkeys(hint for key, hint in stored["hints"].items() if key in keys),
            "Undo the change, or accept it with --model.allow_changes "
            f"'[{', '.join([*allowed, *keys])}]'",
        ]
        raise CohortError("\n".join(lines))
