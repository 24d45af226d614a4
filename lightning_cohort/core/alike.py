"""The one comparison that says whether two runs, or two scores, are alike.

A run or a score is described by *facts*: plain data, each under the name that a message gives it.
A resume compares the facts of a checkpoint, `sweep` and `compare` those of recipes, and a gain
those under which its two scores were measured.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from lightning_cohort.core.masking import without_moved_secrets
from lightning_cohort.core.secrets import without_secrets

Facts = Mapping[str, Any]

CODE = "'s code"
"""Ends the name of a fact that is a fingerprint of a user's code."""

# These recipe keys say where and how fast a run goes, and not what it learns.
_OPERATIONAL = (
    *("seed_everything", "trainer.default_root_dir", "trainer.checkpoint_every_"),
    *("trainer.enable_", "trainer.log", "trainer.devices", "trainer.num_nodes", "trainer.strategy"),
    *("model.micro_batch_tokens", "model.gradient_checkpointing", "model.torch_compile"),
    "model.rollout.fused_attention",
)


class Difference(NamedTuple):
    key: str
    then: Any
    now: Any


def differences(then: Facts, now: Facts, *, shared_only: bool = False) -> list[Difference]:
    """The facts that differ and that matter. The two are alike if there are none.

    A fact that one side lacks counts as null, or with `shared_only`, is not compared.
    """
    is_greedy = not (then.get("temperature") or now.get("temperature"))
    found = []
    for key in {**then, **now}:
        is_shared = key in then and key in now
        if not is_shared and (shared_only or key.endswith(CODE)):
            continue
        if key == "top_p" and is_greedy:
            continue
        values = then.get(key), now.get(key)
        if key.startswith("task."):
            values = without_secrets(values[0], key[5:]), without_secrets(values[1], key[5:])
        if values[0] != values[1]:
            found.append(Difference(key, *values))
    return found


def settings_of(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe's facts: by dotted key, the settings that can change what a run learns."""
    found = flatten(without_moved_secrets(without_secrets(recipe)))
    found = {k: v for k, v in found.items() if not k.startswith(_OPERATIONAL)}
    # A class that takes no arguments is stored with or without an empty `init_args`.
    found = {k: v for k, v in found.items() if not (k.endswith(".init_args") and v == {})}
    # Each run has its own copy of stored problems, whose name holds their hash.
    return {k: Path(v).name if k.endswith(".stored") else v for k, v in found.items()}


def flatten(value: Any, key: str = "") -> dict[str, Any]:
    """Nested mappings as one, by dotted key. An empty inner mapping stays as a value."""
    if not isinstance(value, dict) or (key and not value):
        return {key: value}
    nested = (flatten(item, f"{key}.{name}" if key else str(name)) for name, item in value.items())
    return {name: item for found in nested for name, item in found.items()}
