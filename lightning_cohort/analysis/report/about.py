"""The report's first lines: which method trained which models, on what, and how."""

import re
from collections.abc import Mapping, Sequence

from lightning_cohort.analysis.comparison.arms import Arm, differing_keys, format_setting, plain_key
from lightning_cohort.analysis.phrases import counted, in_a_row

_SETTINGS = {
    "model.task": "task",
    "trainer.max_steps": "steps",
    "data.batch_size": "problems a step",
    "model.method.group_size": "replies a problem",
    "model.optimizer.lr": "learning rate",
    "model.rollout.max_new_tokens": "token limit",
}


def what_was_run(arms: Sequence[Arm]) -> list[str]:
    """What the arms have in common."""
    settings = {plain_key(key): format_setting(arms[0], key) for key in arms[0].settings}
    if not settings:
        return []
    varied = {plain_key(key) for key in differing_keys(arms)}
    same = {k: value for k, value in settings.items() if k not in varied and value != "null"}
    models = {
        match[1]: f"{match[1]} ({value}{_start_of(same, match[1])})"
        for key, value in same.items()
        if (match := re.fullmatch(r"model\.policies\.([\w-]+)\.model", key))
    }
    frozen = [k for k in models if same.get(f"model.policies.{k}.frozen") == "true"]
    trained = in_a_row(text for name, text in models.items() if name not in frozen)
    beside = f", beside the frozen {in_a_row(map(models.__getitem__, frozen))}" if frozen else ""
    if any(re.fullmatch(r"model\.policies\.[\w-]+\.model", key) for key in varied):
        trained, beside = "several models", ""
    data = _source("data.train", same, varied) or "problems that it made"
    methods = dict.fromkeys(format_setting(arm, "model.method.class_path") for arm in arms)
    facts = {name: same.get(key) for key, name in _SETTINGS.items()}
    if facts["learning rate"] == "auto":
        facts["learning rate"] = f"auto{_rates(arms, list(models))}"
    facts["steps"] = facts["steps"] and _steps(arms, facts["steps"])
    facts["validation set"] = _source("data.val", same, varied)
    runs = sum(len(arm.all_runs) for arm in arms)
    count = f" There are {runs} runs in {counted(len(arms), 'arm')}." if runs > 1 else ""
    return [
        f"{in_a_row(methods)} trained {trained} on {data}{beside}.{count}",
        " · ".join(f"{name}: {value}" for name, value in facts.items() if value),
    ]


def _steps(arms: Sequence[Arm], planned: str) -> str:
    """The steps that the runs took, beside the recipe's if any run stopped elsewhere."""
    taken = sorted(run.last_step for arm in arms for run in arm.all_runs)
    span = " to ".join(map(str, sorted({taken[0], taken[-1]})))
    return planned if span == planned else f"{span} of {planned}"


def _source(key: str, same: Mapping[str, str], varied: set[str]) -> str | None:
    """The name of the data under `key`, or None if the recipe has none."""
    keys = [key + end for end in ("", ".path", ".generator", ".stored")]
    if varied.intersection(keys):
        return "several data sets"
    if keys[-1] in same:
        return "problems from Python"
    return next((same[each] for each in keys if each in same), None)


def _start_of(settings: Mapping[str, str], policy: str) -> str:
    """Gains are measured from a policy's `adapter`, if it has one, and not from its base."""
    adapter = settings.get(f"model.policies.{policy}.adapter")
    return f", starting from the adapter {adapter}" if adapter else ""


def _rates(arms: Sequence[Arm], policies: Sequence[str]) -> str:
    """The highest rate that `lr: auto` gave each policy."""
    rows = [row for arm in arms for run in arm.all_runs for row in run.metrics.values()]
    highest = {k: max((x.get(f"train/{k}/lr", 0) for x in rows), default=0) for k in policies}
    rates = ", ".join(f"{rate:.2g} for {name}" for name, rate in highest.items() if rate)
    return f" (up to {rates})" if rates else ""
