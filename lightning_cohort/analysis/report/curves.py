"""Plots of the metrics of one run or several."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_cohort.evaluation.decoding import SAMPLED_PREFIX
from lightning_cohort.records import Metrics

Points = list[tuple[int, float, float, float]]
"""Steps, each with its value and the ends of its band."""

Lines = dict[str, Points]

_METHOD_METRICS = re.compile("agon/|game/|code/|vote_|target|abstained")


def panels(runs: Mapping[str, Metrics]) -> dict[str, dict[str, Lines]]:
    """By section and title. Policies and runs share the panel of a metric."""
    sections: dict[str, dict[str, Lines]] = {k: {} for k in ("Held out", "The method", "Training")}
    for run, rows in runs.items():
        for step, row in sorted(rows.items()):
            for key, value in row.items():
                if key.endswith(("_low", "_high")) and key.rpartition("_")[0] in row:
                    continue
                stage, *middle, title = key.split("/") if "/" in key else ("", key)
                if middle[-1:] in (["rewards"], [f"{SAMPLED_PREFIX}rewards"]):
                    title = f"{middle.pop()}/{title}"
                section = "The method" if _METHOD_METRICS.search(key) else "Training"
                section = "Held out" if stage in ("val", "bench", "transfer", "gain") else section
                title = f"seconds: {title}" if stage == "time" else title
                label = " ".join([run][: len(runs) - 1] + middle)
                point = step, value, row.get(f"{key}_low", value), row.get(f"{key}_high", value)
                sections[section].setdefault(title, {}).setdefault(label, []).append(point)
    return {name: dict(sorted(found.items())) for name, found in sections.items() if found}


def over_seeds(runs: Sequence[Metrics]) -> Metrics:
    """Each metric's mean. Its `_low` and `_high` become the range of the runs."""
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
    """The means of runs of neighbouring points, each at the last of its steps."""
    size = -(-len(points) // most)
    parts = (points[start : start + size] for start in range(0, len(points), size))
    columns = (list(zip(*part, strict=True)) for part in parts)
    return [(steps[-1], fmean(y), fmean(low), fmean(high)) for steps, y, low, high in columns]


def plot(panels: Mapping[str, Lines], columns: int = 3) -> Figure:
    labels = list(dict.fromkeys(label for lines in panels.values() for label in lines))
    columns = min(columns, len(panels))
    rows = -(-len(panels) // columns)
    figure = Figure(figsize=(3.8 * columns, 2.5 * rows + 0.4), layout="constrained")
    handles = {}
    for number, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for label, points in lines.items():
            steps, values, low, high = zip(*points, strict=True)
            index = labels.index(label)
            style = ("-", "--", ":")[index // 10 % 3] + "o" * (len(points) < 30)
            [handles[label]] = axes.plot(steps, values, style, color=f"C{index % 10}", markersize=3)
            axes.fill_between(steps, low, high, color=f"C{index % 10}", alpha=0.15, linewidth=0)
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("step", fontsize=10)
    if named := {label.replace("$", r"\$").lstrip("_"): h for label, h in handles.items() if label}:
        figure.legend(named.values(), named, loc="outside upper center", ncols=4, frameon=False)
    return figure
