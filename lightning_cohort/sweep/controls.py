"""A method's controls, as the flags of a sweep's arms."""

from collections.abc import Iterator
from typing import Any

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import require
from lightning_cohort.methods import Control
from lightning_cohort.recipe.classes import class_path
from lightning_cohort.recipe.layering import Change
from lightning_cohort.recipe.parsed import Recipe

Arms = dict[str, tuple[list[str], str | None]]
"""Under each name, the arm's flags and the team that stands for it."""


def controls(recipe: Recipe) -> Arms:
    module, policies = recipe.module(), recipe.for_child_process()["model"]["policies"]
    given = module.method.controls()
    require(
        given,
        f"{type(module.method).__name__} has no controls. Write the arms in a file, or give the "
        "method a `controls` hook.",
    )
    arms = {}
    for name, control in given.items():
        other = control.method
        if other and other.requirements.fallback_score and module.collector.scoring.rewards:
            warn(
                f"The control '{name}' is left out: under {other.__name__}, reward functions "
                "replace the labels."
            )
        else:
            arms[name] = [*_flags(control, policies)], control.team
    return arms


def _flags(control: Control, policies: dict[str, Any]) -> Iterator[str]:
    if control.method:
        yield f"--model.method={class_path(control.method)}"
    for name, value in control.init_args.items():
        yield Change((name,), value).as_flag("model.method")
    sources = control.policies or {name: name for name in policies}
    for name in {**policies, **sources}:
        if sources.get(name) != name:
            yield f"--model.policies.{name}=null"  # Or new settings would merge with these.
            if name in sources:
                yield Change((name,), policies[sources[name]]).as_flag("model.policies")
