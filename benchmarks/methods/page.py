"""An experiment's table and plot, and their place in a Markdown page."""

import json
import math
import re
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from benchmarks.methods.materials import families
from benchmarks.methods.protocol import Experiment, Row
from benchmarks.methods.runner import arm_file
from benchmarks.methods.scores import ByProblem, difference, over_seeds
from lightning_cohort.core.files import replacing


class Results:
    def __init__(self, experiment: Experiment, folder: Path) -> None:
        self.experiment = experiment
        self.arms = {
            arm: json.loads(arm_file(experiment, arm, folder).read_text())
            for arm in experiment.arms
        }

    def scores(self, label: str, column: str) -> list[ByProblem]:
        """One for each seed that has that score."""
        row = self.experiment.rows[label]
        where, _, score = self.experiment.columns[column].rpartition("/")
        if row.team == "ensemble" and score != "vote":  # Those are only its members' means.
            return []
        runs = self.arms[row.arm]["runs"]
        found = [run["scores"].get(f"{where}/{_team(row, run)}/{score}") for run in runs]
        return [scores for scores in found if scores]

    def curve(self, label: str) -> dict[int, list[float]]:
        row, found = self.experiment.rows[label], {}
        for run in self.arms[row.arm]["runs"]:
            for step, accuracies in run["validations"].items():
                found.setdefault(int(step), []).append(accuracies[_team(row, run)])
        return found


def _team(row: Row, run: dict) -> str:
    if row.team not in ("picked", "other"):
        return row.team
    *_, last = {}, *run["validations"].values()
    ranked = sorted(("a+b", "b+a"), key=lambda team: -last.get(team, 0))
    return ranked[row.team == "other"]


def update(page: Path, experiment: Experiment, folder: Path) -> str:
    """Rewrite what stands between the experiment's two marks, and none of the prose."""
    results, name = Results(experiment, folder), experiment.name
    with replacing(page.parent / "results" / f"{name}.png") as draft:
        _plot(results).savefig(draft, format="png", dpi=90)
    parts = [_table(results), f"![The test scores of each seed](results/{name}.png)"]
    parts += [_claims(results, folder), *([_kappas(folder / name)] if experiment.probed else [])]
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    block = "\n\n".join([start, *parts, end])
    text = page.read_text(encoding="utf-8") if page.exists() else ""
    text, count = re.subn(f"{start}.*?{end}", lambda _: block, text, flags=re.DOTALL)
    with replacing(page) as draft:
        draft.write_text(text if count else f"{text}\n{block}\n", encoding="utf-8")
    return block


def _table(results: Results) -> str:
    experiment, rows = results.experiment, []
    for label, row in experiment.rows.items():
        found = (results.scores(label, column) for column in experiment.columns)
        rows.append([label, *(_figure(*over_seeds(runs)) if runs else "" for runs in found)])
        if len(experiment.rates) > 1:
            arm = results.arms[row.arm]
            rows[-1].append(f"{arm['lr']:g}" if arm["tuning"] else "")
    return _markdown(
        ["± over seeds", *experiment.columns, *["lr"] * (len(experiment.rates) > 1)], rows
    )


def _claims(results: Results, folder: Path) -> str:
    experiment, rows = results.experiment, []
    for higher, lower, column in experiment.claims:
        kin = families(experiment.recipe, experiment.columns[column].split("/")[1], folder)
        mean, half = difference(results.scores(higher, column), results.scores(lower, column), kin)
        verdict = "unclear" if abs(mean) <= half else "**above**" if mean > 0 else "**below**"
        rows.append([higher, lower, column, _figure(mean, half, "+"), verdict])
    return _markdown(
        ["this", "against", "in", "difference, ± over seeds and problems", "so it is"], rows
    )


def _kappas(folder: Path) -> str:
    parts = []
    for pair in json.loads((folder / "probe" / "probe.json").read_text())["pairs"]:
        if (kappa := pair["kappa"])["value"] is not None:
            first, second = (name.upper() for name in pair["models"])
            figure = "{value:.2f} [{low:.2f}, {high:.2f}]".format(**kappa)
            parts.append(f"{figure} for {first} and {'its twin' if first == second else second}")
    return f"Before training, `probe` gives the votes a κ of {', '.join(parts) or 'no value'}."


def _figure(mean: float, half: float, sign: str = "") -> str:
    text = f"{mean:{sign}.3f}".replace("-", "\N{MINUS SIGN}")
    return f"{text} ± {half:.3f}" if math.isfinite(half) else text


def _markdown(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _plot(results: Results) -> Figure:
    labels, curves = list(results.experiment.rows), results.experiment.curves
    size = (10 if curves else 6.5, max(3.2, 1.2 + 0.3 * len(labels)))
    figure = Figure(figsize=size, layout="constrained")
    dots, *others = figure.subplots(1, 1 + bool(curves), squeeze=False)[0]
    for column, shift, colour in (("greedy", -0.15, "black"), ("sampled", 0.15, "darkgrey")):
        points = [
            (fmean(run.values()), place + shift)
            for place, label in enumerate(labels)
            for run in results.scores(label, column)
        ]
        dots.plot(*zip(*points, strict=True), "o", color=colour, markersize=4, label=column)
    dots.set_yticks(range(len(labels)), labels)
    dots.set(ylim=(len(labels) - 0.5, -0.5), xlabel="test accuracy, a dot for each seed")
    dots.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
    for lines in others:
        for label in curves:
            steps, seeds = zip(*results.curve(label).items(), strict=True)
            lines.plot(steps, [*map(fmean, seeds)], "o-", markersize=3, label=label)
            lines.fill_between(steps, [*map(min, seeds)], [*map(max, seeds)], alpha=0.15)
        lines.set(xlabel="step", ylabel="greedy validation accuracy, and the seeds' range")
        lines.yaxis.label.set_fontsize(9)
        lines.legend(frameon=False, fontsize=8)
    for axes in (dots, *others):
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
    return figure
