"""A run's scores, curves and transcripts, for a notebook or a script."""

import html
import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lightning_cohort.analysis.recommendation import deployment_advice
from lightning_cohort.analysis.report import curves
from lightning_cohort.analysis.report.page import page_text
from lightning_cohort.analysis.report.run_warnings import run_warnings
from lightning_cohort.analysis.summary import run_summary
from lightning_cohort.core.errors import require, suggest
from lightning_cohort.run.folder import RunFolder, validated
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.transcripts import read_episodes

_NOTEBOOK_BYTES = 1 << 20  # The limit on transcripts, since a notebook stores its output


class RunReport:
    """Reads a run folder. `metrics` holds the rows of its metrics.csv, by step."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._folder = folder = RunFolder(self.path)
        self.metrics = read_metrics(folder.metrics)
        require(self.metrics, f"{folder.root} has no metrics.csv. Name a run folder.")

    def summary(self) -> str:
        """The scores and gains on data.val, what to deploy, and the run's warnings."""
        lines = [str(run_summary(self._folder))]
        if choice := deployment_advice(self._folder):
            lines.append(f"To deploy: {choice}")
        validations = validated(self.metrics).values()
        if not any(key.endswith("/accuracy") for row in validations for key in row):
            lines.append("Accuracy is unknown: no labeled validation ran.")
        lines += [f"warning: {text}" for text in self.warnings()]
        return "\n".join(filter(None, lines))

    def warnings(self) -> list[str]:
        """The warnings that training printed, including the method's own."""
        return self._folder.rollbacks() + run_warnings(self._folder, self.metrics)

    def _repr_html_(self) -> str:
        """The whole report, in a notebook. The frame keeps its scripts and styles to itself."""
        page = html.escape(page_text([self.path.resolve()], _NOTEBOOK_BYTES))
        style = "width: 100%; height: 720px; border: 0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'

    def plot(self, section: str | None = None) -> Figure:
        """The curves of "Held out", "The method" or "Training": by default, the first it has."""
        sections = curves.panels({"": self.metrics})
        section = section or next(iter(sections))
        require(section in sections, f"This run has no '{section}'. {suggest(section, sections)}")
        return _plot(sections[section])

    def transcripts(self, problems: int = 2, replies: int = 1, step: int | None = None) -> str:
        """The first `problems` of a training step, by default the last, with `replies` a group."""
        steps = self._folder.training_transcripts()
        require(steps, f"{self.path} has no transcripts of training.")
        step = max(steps) if step is None else step
        require(step in steps, f"Step {step} has no transcripts. The last step is {max(steps)}.")
        parts = []
        for episode in read_episodes(steps[step])[:problems]:
            label = "" if episode["label"] is None else f", label {episode['label']}"
            parts.append(f"=== step {step}, {episode['problem']}{label}\n{episode['question']}")
            groups = defaultdict(list)
            for turn in episode["turns"]:
                groups[turn["policy"], turn["role"], turn["group"]].append(turn)
            parts += [_format(turn) for group in groups.values() for turn in group[:replies]]
        return "\n\n".join(parts)


def _plot(panels: Mapping[str, curves.Lines]) -> Figure:
    labels = list(dict.fromkeys(label for lines in panels.values() for label in lines))
    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(3.8 * columns, 2.5 * rows + 0.4), layout="constrained")
    handles = {}
    for number, (title, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, number)
        for label, points in lines.items():
            steps, values, low, high = zip(*points, strict=True)
            index = labels.index(label)
            style = ("-", "--", ":")[index // 10 % 3]
            style += "o" if len(points) < 30 else ""
            [handles[label]] = axes.plot(steps, values, style, color=f"C{index % 10}", markersize=3)
            axes.fill_between(steps, low, high, color=f"C{index % 10}", alpha=0.15, linewidth=0)
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("step", fontsize=10)
    if named := {label.replace("$", r"\$").lstrip("_"): h for label, h in handles.items() if label}:
        figure.legend(named.values(), named, loc="outside upper center", ncols=4, frameon=False)
    return figure


def _format(turn: dict[str, Any]) -> str:
    facts = [turn["policy"], turn["role"], turn["group"]]
    facts += [flag for flag in ("demonstration", "truncated") if turn[flag]]
    if turn["answer"] is not None:
        verdict = {None: "", True: " (right)", False: " (wrong)"}[turn["correct"]]
        facts.append(f"answer {textwrap.shorten(turn['answer'], 60)}{verdict}")
    if turn["reward"] is not None:
        facts.append(f"reward {turn['reward']:.3g}")
    facts += [f"{name} {value:.3g}" for name, value in (turn["rewards"] or {}).items()]
    whole = "\n".join([*turn["tool_messages"], turn["prefill"] + turn["text"]])
    text = textwrap.indent(whole, "    ")
    for said in turn["notes"].get("statements", ()):
        earned = f", earns {said['reward']:.2f}" if "reward" in said else ""
        text += f"\n    > {' '.join(said['text'].split())}: {said['kind']}{earned}"
    if (listeners := turn["notes"].get("heard_by")) is not None:
        facts.append(f"heard by {' and '.join(listeners) or 'no one'}")
    return f"--- {', '.join(filter(None, facts))}\n{text}"
