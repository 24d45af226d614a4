"""Plots of the metrics of one run or several."""

import re
from collections.abc import Mapping

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_cohort.records import Metrics

Lines = dict[str, list[tuple[int, float, float, float]]]
"""Under each label, the steps with their value and its interval."""

_METHOD_METRICS = re.compile("agon/|game/|code/|vote_|target|abstained")


def panels(runs: Mapping[str, Metrics]) -> dict[str, dict[str, Lines]]:
    """By section and title. Policies and runs share the panel of a metric."""
    sections: dict[str, dict[str, Lines]] = {k: {} for k in ("Held out", "The method", "Training")}
    for run, rows in runs.items():
        for step, row in sorted(rows.items()):
            for key, value in row.items():
                if re.sub("_(low|high)$", "", key) in row.keys() - {key}:
                    continue
                stage, *middle, title = key.split("/") if "/" in key else ("", key)
                if middle[-1:] == ["rewards"]:
                    title = f"{middle.pop()}/{title}"
                section = "The method" if _METHOD_METRICS.search(key) else "Training"
                section = "Held out" if stage in ("val", "bench", "transfer", "gain") else section
                title = f"seconds: {title}" if stage == "time" else title
                label = " ".join([run][: len(runs) - 1] + middle)
                point = step, value, row.get(f"{key}_low", value), row.get(f"{key}_high", value)
                sections[section].setdefault(title, {}).setdefault(label, []).append(point)
    return {name: dict(sorted(found.items())) for name, found in sections.items() if found}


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
