"""The metrics of one run or several, arranged as curves."""

import math
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean

from lightning_cohort.evaluation.decoding import SAMPLED_PREFIX
from lightning_cohort.records import Metrics

Points = list[tuple[int, float, float, float]]
"""Steps, each with its value and the ends of its band."""

Lines = dict[str, Points]

# What the trainer logs under train/ and train/<policy>/, whatever the method and task
_TRAINER_METRICS = {
    *("labeled", "tokens", "resampled", "reward", "reward_std", "signal", "accuracy", "answered"),
    *("answer_diversity", "truncated", "grader_failed", "length", "entropy", "tool_use"),
    *("tool_calls", "tool_failures", "loss", "kl", "clipped", "grad_norm", "lr", "skipped"),
    *("sampler_gap", "step_kl", "rolled_back"),
}


def panels(runs: Mapping[str, Metrics]) -> dict[str, dict[str, Lines]]:
    """The lines by section and title. Policies and runs share the panel of a metric."""
    sections: dict[str, dict[str, Lines]] = {k: {} for k in ("Held out", "The method", "Training")}
    for run, rows in runs.items():
        keys = dict.fromkeys(key for row in rows.values() for key in row)
        policies = {key.split("/")[1] for key in keys if key.endswith(("/truncated", "/lr"))}
        for key in keys:
            if key.endswith(("_low", "_high")) and key.rpartition("_")[0] in keys:
                continue
            section, title, owner = _placement(key, policies)
            label = " ".join([run, *owner] if len(runs) > 1 else owner)
            points = sections[section].setdefault(title, {}).setdefault(label, [])
            points += [_point(step, row, key) for step, row in rows.items() if key in row]
            points.sort()
    return {name: dict(sorted(found.items())) for name, found in sections.items() if found}


def _placement(key: str, policies: Collection[str]) -> tuple[str, str, list[str]]:
    """A metric's section, its title, and the parts of its name that say whose it is."""
    stage, *owner, title = key.split("/") if "/" in key else ("", key)
    is_reward = owner[-1:] in (["rewards"], [f"{SAMPLED_PREFIX}rewards"])
    if is_reward:
        title = f"{owner.pop()}/{title}"
    if stage in ("val", "bench", "transfer", "gain"):
        return "Held out", title, owner
    if stage == "time" and not title.endswith("_per_second"):
        return "Training", f"seconds: {title}", owner
    is_trainers = (is_reward or title in _TRAINER_METRICS) and all(x in policies for x in owner)
    return "The method" if stage == "train" and not is_trainers else "Training", title, owner


def _point(step: int, row: Mapping[str, float], key: str) -> tuple[int, float, float, float]:
    return step, row[key], row.get(f"{key}_low", row[key]), row.get(f"{key}_high", row[key])


def over_seeds(runs: Sequence[Metrics]) -> Metrics:
    """Each metric's mean over the runs, with their range as `_low` and `_high`."""
    if len(runs) == 1:
        return runs[0]
    merged: dict[int, dict[str, float]] = {}
    for step in set.intersection(*map(set, runs)):  # A mean over fewer seeds would jump.
        rows = [run[step] for run in runs]
        merged[step] = {}
        for key in rows[0]:
            if not key.endswith(("_low", "_high")) and all(key in row for row in rows):
                values = [row[key] for row in rows]
                ends = {f"{key}_low": min(values), f"{key}_high": max(values)}
                merged[step] |= {key: fmean(values)} | ends
    return merged


def thinned(points: Points, most: int) -> Points:
    """At most `most` points, each the mean of neighbouring points at the last of their steps."""
    size = math.ceil(len(points) / most)
    parts = (points[start : start + size] for start in range(0, len(points), size))
    columns = (list(zip(*part, strict=True)) for part in parts)
    return [(steps[-1], fmean(y), fmean(low), fmean(high)) for steps, y, low, high in columns]
