"""An arm is the runs whose recipes differ only in the seed."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lightning_cohort.core.errors import require
from lightning_cohort.run.comparison.runs import Run

ABSENT = "(absent)"
_LONGEST_NAME = 80


@dataclass(eq=False)
class Arm:
    name: str
    runs: list[Run]

    @property
    def settings(self) -> dict[str, Any]:
        return self.runs[0].settings

    @property
    def team(self) -> str | None:
        """The policy or team that stands for it, if it names one."""
        return self.runs[0].arm.get("team")


def group(runs: Sequence[Run]) -> list[Arm]:
    groups: dict[tuple[str, str, str | None], list[Run]] = {}
    for run in runs:
        settings = json.dumps(run.settings or str(run.path), sort_keys=True, default=str)
        groups.setdefault((settings, run.arm.get("name", ""), run.arm.get("team")), []).append(run)
    for settings, _, _ in [key for key in groups if not key[1]]:
        # A run from outside a sweep joins the sweep's arm that has its recipe.
        if len(named := [key for key in groups if key[0] == settings and key[1]]) == 1:
            groups[named[0]] += groups.pop((settings, "", None))
    arms = [Arm(name, own) for (_, name, _), own in groups.items()]
    taken, keys = Counter(arm.name for arm in arms), _naming_keys(arms)
    for arm in arms:
        if not arm.name or taken[arm.name] > 1:
            name = ", ".join(
                f"{short_key(key, keys)}={format_setting(arm.settings, key)}" for key in keys
            )
            arm.name = name if 0 < len(name) <= _LONGEST_NAME else arm.runs[0].path.name
    taken = Counter(arm.name for arm in arms)
    for arm in arms:
        if taken[arm.name] > 1:
            arm.name = str(arm.runs[0].path)
    return arms


def require_replicates(arm: Arm) -> None:
    """Its runs must differ in their seeds, and in nothing else."""
    by_data = {run.status["data.train"]: run.path for run in arm.runs if "data.train" in run.status}
    require(
        len(by_data) <= 1,
        f"{' and '.join(map(str, by_data.values()))} have the same recipe, but the contents of "
        "data.train changed between them. Name only runs on the same data.",
    )
    for seed, count in Counter(run.seed for run in arm.runs).items():
        paths = " and ".join(str(run.path) for run in arm.runs if run.seed == seed)
        require(
            count == 1,
            f"{paths} have the same recipe and seed, so they are no independent runs. Name one.",
        )


def differing_keys(arms: Sequence[Arm]) -> list[str]:
    keys = dict.fromkeys(key for arm in arms for key in arm.settings)
    return [key for key in keys if len({repr(arm.settings.get(key, ABSENT)) for arm in arms}) > 1]


def format_setting(settings: dict[str, Any], key: str) -> str:
    value = settings.get(key, ABSENT)
    if key.endswith("class_path"):
        return str(value).rpartition(".")[2]
    return value if isinstance(value, str) else json.dumps(value, default=str)


def plain_key(key: str) -> str:
    """As a flag may write it: model.method.init_args.group_size is model.method.group_size."""
    return key.replace(".init_args", "").removesuffix(".class_path")


def short_key(key: str, keys: Sequence[str]) -> str:
    """Its last part, unless another of the keys ends alike."""
    ends = [plain_key(each).rpartition(".")[2] for each in keys]
    end = ends[keys.index(key)]
    return end if ends.count(end) == 1 else plain_key(key)


def _naming_keys(arms: Sequence[Arm]) -> list[str]:
    """As few as tell the arms apart. Another method brings keys that would add nothing."""
    keys: list[str] = []

    def distinct(keys: list[str]) -> int:
        return len({tuple(format_setting(arm.settings, key) for key in keys) for arm in arms})

    for key in sorted(differing_keys(arms), key=lambda key: not key.endswith("class_path")):
        if distinct([*keys, key]) > distinct(keys):
            keys.append(key)
    return keys
