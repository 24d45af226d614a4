"""An arm is the runs that differ only in the seed: in their recipes, and in the user's code."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from lightning_cohort.analysis.comparison.runs import Run
from lightning_cohort.analysis.shown_settings import shown
from lightning_cohort.core.alike import differences
from lightning_cohort.core.errors import require

_LONGEST_NAME = 80


@dataclass(eq=False)
class Arm:
    """The finished `runs` are scored. The `unfinished` ones have failed or are still going."""

    name: str
    runs: list[Run]
    unfinished: list[Run] = field(default_factory=list)

    @property
    def all_runs(self) -> list[Run]:
        return [*self.runs, *self.unfinished]

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The recipe's settings, and the fingerprints of the user's code."""
        known = (run.status["code"] for run in self.all_runs)
        code: dict[str, list[str]] = next(filter(None, known), {})
        versions = {f"code.{k}": "+".join(digest[:8] for digest in v) for k, v in code.items()}
        return self.all_runs[0].settings | versions

    @property
    def team(self) -> str | None:
        """The policy or team whose score represents the arm, if the arm names one."""
        return self.all_runs[0].arm.get("team")


class _Key(NamedTuple):
    """What the runs of an arm share. `name` and `code` are empty where they are unknown."""

    first_alike: Run
    name: str
    team: str | None
    code: str


def group(runs: Sequence[Run]) -> list[Arm]:
    groups: dict[_Key, list[Run]] = {}
    for run in runs:
        groups.setdefault(_key(run, [key.first_alike for key in groups]), []).append(run)
    # A sweep's run that never began has only its plan, and joins the arm of its name.
    for key in [key for key in groups if key.name and not groups[key][0].folder.config.exists()]:
        if begun := [k for k in groups if k != key and k.name == key.name]:
            groups[begun[0]] += groups.pop(key)
    # A run whose code is unknown joins the one arm that has its recipe.
    for key in [key for key in groups if not key.code]:
        if len(known := [k for k in groups if k.code and k._replace(code="") == key]) == 1:
            groups[known[0]] += groups.pop(key)
    # A run from outside a sweep joins the one arm of a sweep that has its recipe and code.
    for key in [key for key in groups if not key.name]:
        named = [k for k in groups if k.name and k.first_alike is key.first_alike]
        named = [k for k in named if k.code == key.code or not (k.code and key.code)]
        if len(named) == 1:
            groups[named[0]] += groups.pop(key)
    arms = [
        Arm(key.name, [r for r in own if r.is_finished], [r for r in own if not r.is_finished])
        for key, own in sorted(groups.items(), key=lambda item: min(map(runs.index, item[1])))
    ]
    _name(arms)
    return arms


def _name(arms: Sequence[Arm]) -> None:
    """Give each arm a unique name: the sweep's, or the settings that differ, or its folder's."""
    taken, keys = Counter(arm.name for arm in arms), _naming_keys(arms)
    for arm in arms:
        if not arm.name or taken[arm.name] > 1:
            name = ", ".join(f"{short_key(key, keys)}={format_setting(arm, key)}" for key in keys)
            arm.name = name if 0 < len(name) <= _LONGEST_NAME else arm.all_runs[0].path.name
    taken = Counter(arm.name for arm in arms)
    for arm in arms:
        if taken[arm.name] > 1:
            arm.name = str(arm.all_runs[0].path)


def _train_alike(one: Run, other: Run) -> bool:
    """How the runs answer may differ, since scores that differ in that are never pooled anyway."""
    changed = [each.key for each in differences(one.settings, other.settings)]
    in_answering = all(key.startswith("model.validation.") for key in changed)
    return bool(one.settings) and in_answering and "model.validation.rollback" not in changed


def _key(run: Run, earlier: Sequence[Run]) -> _Key:
    first = next((other for other in earlier if _train_alike(other, run)), run)
    # A failed run's code is ignored: it may have had a bug that was then fixed.
    is_known = run.status["code"] is not None and run.is_finished
    code = json.dumps(run.status["code"], sort_keys=True) if is_known else ""
    return _Key(first, run.arm.get("name", ""), run.arm.get("team"), code)


def require_replicates(arm: Arm) -> None:
    """Refuse an arm whose runs share a seed, or trained on different data."""
    by_data = {run.status["data.train"]: run.path for run in arm.runs if run.status["data.train"]}
    require(
        len(by_data) <= 1,
        f"{' and '.join(map(str, by_data.values()))} have the same recipe, but the contents of "
        "data.train changed between them. Name only runs on the same data.",
    )
    for seed, count in Counter(run.seed for run in arm.runs).items():
        paths = " and ".join(str(run.path) for run in arm.runs if run.seed == seed)
        require(
            count == 1,
            f"{paths} have the same recipe and seed, so they are not independent. Name one.",
        )


def differing_keys(arms: Sequence[Arm]) -> list[str]:
    keys = dict.fromkeys(key for arm in arms for key in arm.settings)
    changed = {each.key for arm in arms for each in differences(arms[0].settings, arm.settings)}
    return [key for key in keys if key in changed]


def format_setting(arm: Arm, key: str) -> str:
    value = arm.settings.get(key, "(absent)")
    if key.endswith("class_path"):
        return str(value).rpartition(".")[2]
    if key in arm.all_runs[0].settings:
        value = shown(value, key.rpartition(".")[2], arm.all_runs[0].status)
    return value if isinstance(value, str) else json.dumps(value, default=str)


def plain_key(key: str) -> str:
    """The key's short form: model.method.init_args.group_size is model.method.group_size."""
    return key.replace(".init_args", "").removesuffix(".class_path")


def short_key(key: str, keys: Sequence[str]) -> str:
    """The key's last part, unless another of the keys has the same last part."""
    if key.startswith("code."):
        return key
    ends = [plain_key(each).rpartition(".")[2] for each in keys]
    end = ends[keys.index(key)]
    return end if ends.count(end) == 1 else plain_key(key)


def _naming_keys(arms: Sequence[Arm]) -> list[str]:
    """Just enough of the differing keys to tell the arms apart, preferring class names."""
    keys: list[str] = []

    def distinct(keys: list[str]) -> int:
        return len({tuple(format_setting(arm, key) for key in keys) for arm in arms})

    for key in sorted(differing_keys(arms), key=lambda key: not key.endswith("class_path")):
        if distinct([*keys, key]) > distinct(keys):
            keys.append(key)
    return keys
