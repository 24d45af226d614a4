"""Each method beside its controls."""

import json
from typing import Any, cast

from lightning_cohort.cli.recipe import Recipe
from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.methods import CoSIR

Arms = dict[str, tuple[list[str], str | None]]
"""Under each name, the arm's flags and the team that stands for it."""


def controls(recipe: Recipe) -> Arms:
    """The method comes first, so it is the baseline."""
    module, policies = recipe.module(), recipe.for_child_process()["model"]["policies"]
    name = type(module.method).__name__
    if name == "CoRL":
        arms = _co_rl(policies)
    elif name == "Agon":
        arms = _agon(list(policies), module.method.group_size)
    elif name == "CoSIR":
        arms = _cosir(cast(CoSIR, module.method).demonstrations)
    else:
        raise CohortError(
            f"Controls are bundled for CoRL, Agon and CoSIR, and the recipe's method is {name}. "
            "Write the arms in a file."
        )
    for key in {"labels", "grpo"} & arms.keys() if module.collector.scoring.rewards else ():
        warn(f"The control '{key}' is left out: under GRPO, reward functions replace the labels.")
        del arms[key]
    return arms


def _co_rl(policies: dict[str, Any]) -> Arms:
    """`twin` asks whether a second model matters, or only a second vote."""
    first, *others = policies
    methods = {"ttrl": "TTRL", "co-rewarding": "CoRewarding", "rent": "RENT"}
    methods |= {"intuitor": "Intuitor", "labels": "GRPO"}
    values = "null", json.dumps(policies[first])  # Without the null, the two would be merged.
    return {
        "co-rl": ([], None),
        **{name: ([f"--model.method={method}"], None) for name, method in methods.items()},
        "twin": ([f"--model.policies.{name}={x}" for name in others for x in values], first),
    }


def _cosir(demonstrations: int) -> Arms:
    """Demonstrations can teach Outcome-RL to ask in place of sharing, which flatters CoSIR."""
    outcome = "--model.method.reward=outcome"
    arms: Arms = {"cosir": ([], None), "outcome-rl": ([outcome], None)}
    if demonstrations:
        arms["outcome-rl-no-demos"] = [outcome, "--model.method.demonstrations=0"], None
    return arms


def _agon(policies: list[str], group_size: int) -> Arms:
    """Every arm samples as many replies for a problem."""
    require(len(policies) == 2, "Agon's controls need a recipe with two policies.")
    alone = f"--model.policies.{policies[1]}=null"
    doubled, refine = (
        f"--model.method.group_size={2 * group_size}",
        "--model.method.self_refine=true",
    )
    return {
        "agon": ([], "best"),
        "cooperative": (["--model.method.conversion_bonus=0"], "best"),
        "margin": (["--model.method.bonus_form=margin"], "best"),
        "hidden-opponent": (["--model.method.hidden_opponent=true"], "best"),
        "self-refine": ([refine, alone], "best"),
        "self-cascade": ([refine, "--model.method.train_challenger=false", doubled, alone], "best"),
        "grpo": (["--model.method=GRPO", doubled, alone], "best"),
    }
