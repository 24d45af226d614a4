"""The arms of a sweep, from --vary, a file, or a method's controls."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from lightning_cohort.analysis.comparison.arms import plain_key, short_key
from lightning_cohort.core.alike import flatten
from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import require, suggest
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.secrets import is_secret_name, without_secrets
from lightning_cohort.methods import Control
from lightning_cohort.recipe.classes import class_path
from lightning_cohort.recipe.layering import Change, read_yaml
from lightning_cohort.recipe.parsed import Recipe

_KEY = re.compile(r"(?:trainer|model|data)\.[\w.+-]+")
_POLICY_FLAG = re.compile(r"--model\.policies\.(?P<name>[\w-]+)(?P<removed>=(null|Null|NULL|~)$)?")


@dataclass(frozen=True)
class SweepArm:
    """One variant of the recipe. `team` is the policy or team whose score stands for the arm."""

    name: str
    flags: tuple[str, ...] = ()
    team: str | None = None

    @property
    def folder_name(self) -> str:
        plain = self.name.replace(", ", ",")
        safe = re.sub(r"[^\w.,=+-]+", "_", plain)[:80].lstrip(".-")
        return safe if safe == plain else f"{safe}-{fingerprint(self.name)[:6]}"


def sweep_arms(
    recipe: Recipe, vary: list[str], source: str | None, skipped: list[str]
) -> list[SweepArm]:
    from_file = _read_arms(source) if source and source != "controls" else [SweepArm("")]
    found: dict[str, list[SweepArm]] = {}
    for point in product(*_varied(vary)):
        labels, flags = [label for label, _ in point], [flag for _, flag in point]
        if source == "controls":
            named = [*_controls(recipe, _ordered(flags))]
        else:
            named = [replace(arm, flags=_ordered([*arm.flags, *flags])) for arm in from_file]
        for arm in named:
            name = ", ".join(filter(None, (arm.name, *labels))) or "recipe"
            found.setdefault(arm.name, []).append(replace(arm, name=name))
    for name in skipped:
        require(name in found, f"--skip has '{name}', which is no arm. {suggest(name, found)}")
    arms = [arm for name, own in found.items() if name not in skipped for arm in own]
    require(arms, "--skip leaves no arm to run.")
    _require_removed_policies(recipe, [arm for own in found.values() for arm in own])
    for name, count in Counter(arm.folder_name.lower() for arm in arms).items():
        require(count == 1, f"Two arms would share the folder '{name}'. Remove or rename one.")
    return arms


def _require_removed_policies(recipe: Recipe, arms: list[SweepArm]) -> None:
    """With a wrong name, an arm that is meant to have fewer policies would train them all."""
    changes = [(arm, x) for arm in arms for x in map(_POLICY_FLAG.match, arm.flags) if x]
    names = {*recipe.resolved()["model"]["policies"]}
    names |= {change["name"] for _, change in changes if not change["removed"]}
    for arm, change in changes:
        require(
            change["name"] in names,
            f"The arm '{arm.name}' removes the policy '{change['name']}', which the recipe lacks. "
            f"{suggest(change['name'], sorted(names))}",
        )


def _controls(base: Recipe, varied: tuple[str, ...]) -> Iterator[SweepArm]:
    """The method's controls depend on the varied values, so their flags come after those."""
    recipe = Recipe([*base.args, *varied])
    module, policies = recipe.module(), recipe.for_child_process()["model"]["policies"]
    given = module.method.controls()
    require(
        given,
        f"{type(module.method).__name__} has no controls. Write the arms in a file, or give the "
        "method a `controls` hook.",
    )
    for name, control in given.items():
        other = control.method
        if other and module.collector.scoring.would_replace_score(other):
            warn(
                f"The control '{name}' is left out: under {other.__name__}, reward functions "
                "replace the labels."
            )
        else:
            # An experiment is to measure the method, harm included.
            flags = ("--model.validation.rollback=false", *varied)
            yield SweepArm(name, (*flags, *_control_flags(control, policies)), control.team)


def _control_flags(control: Control, policies: dict[str, Any]) -> Iterator[str]:
    if control.method:
        yield f"--model.method={class_path(control.method)}"
    for name, value in control.init_args.items():
        yield Change((name,), value).as_flag("model.method")
    sources = control.policies or {name: name for name in policies}
    for name in {**policies, **sources}:
        if sources.get(name) != name:
            yield f"--model.policies.{name}=null"  # Clear it first, or the settings would merge.
            if name in sources:
                yield Change((name,), policies[sources[name]]).as_flag("model.policies")


def _ordered(flags: list[str]) -> tuple[str, ...]:
    """Put first the flags that name a class or a data set, since they replace the keys beside them.

    A null goes last, or a later flag would bring back the policy that it removed.
    """

    def rank(flag: str) -> tuple[bool, int]:
        key, _, value = flag.partition("=")
        return value == "null", re.sub(r"\.(class_path|path|generator|stored)$", "", key).count(".")

    return tuple(sorted(flags, key=rank))


def _varied(vary: list[str]) -> list[list[tuple[str, str]]]:
    """For each --vary, the label and the flag of each value."""
    keys = [plain_key(text.partition("=")[0].lstrip("-")) for text in vary]
    require(len(set(keys)) == len(keys), "--vary names a key twice. List its values together.")
    axes = []
    for text, plain in zip(vary, keys, strict=True):
        key, _, values = text.lstrip("-").partition("=")
        _require_key(key, f"--vary {text}")
        label = "" if plain == "model.method" else f"{short_key(plain, keys)}="
        require(not is_secret_name(key), f"--vary cannot name arms after the secret {key}.")
        axes.append([(label + _name_of(x, key), f"--{key}={x}") for x in _values(values, text)])
    return axes


def _name_of(value: str, key: str) -> str:
    """A varied value with its secrets masked, since an arm's name is stored and printed."""
    with suppress(yaml.YAMLError):
        parsed = yaml.safe_load(value)
        if (stored := without_secrets(parsed, key.rpartition(".")[2])) != parsed:
            return json.dumps(stored, default=str)
    return value


def _values(text: str, whole: str) -> list[str]:
    """Split the values of --vary as a YAML list, so each may be a list or a quoted text."""
    # Unquoted, an interpolation's braces would be YAML's own.
    source = "[" + re.sub(r"(?<![^,]) *([^,'\"{\[]*\$\{[^{}]*\}[^,{}]*)", r"'\1'", text) + "]"
    try:
        parsed = yaml.compose(source, yaml.SafeLoader)
        nodes = parsed.value if isinstance(parsed, yaml.SequenceNode) else []
    except yaml.YAMLError:
        nodes = []
    require(
        nodes, f"--vary {whole} must be KEY=A,B. Put quotes around a text that has punctuation."
    )
    return [
        x.value if isinstance(x, yaml.ScalarNode) else source[x.start_mark.index : x.end_mark.index]
        for x in nodes
    ]


def _read_arms(source: str) -> list[SweepArm]:
    path = Path(source).expanduser()
    require(path.is_file(), f"--arms is {source}, which is no file. Name one, or `controls`.")
    given = read_yaml(path)
    require(
        isinstance(given, dict)
        and given
        and all(isinstance(x, dict | None) for x in given.values()),
        f"{source} must have a name and its settings for each arm: `ttrl: {{model.method: TTRL}}`.",
    )
    return [_arm(str(name), settings or {}, source) for name, settings in given.items()]


def _arm(name: str, settings: dict[str, Any], source: str) -> SweepArm:
    changes = flatten({key: value for key, value in settings.items() if key != "team"})
    flags = []
    for key, value in changes.items():
        _require_key(key, f"{source}, arm '{name}'")
        flags.append(Change((), value).as_flag(key))
    return SweepArm(name, tuple(flags), settings.get("team") and str(settings["team"]))


def _require_key(key: str, where: str) -> None:
    require(key != "seed_everything", f"{where}: give the number of seeds with --seeds.")
    require(key != "trainer.default_root_dir", f"{where}: the sweep names each run's folder.")
    require(_KEY.fullmatch(key), f"{where}: '{key}' is no key under trainer, model or data.")
