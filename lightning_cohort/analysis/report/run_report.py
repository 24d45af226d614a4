"""A run's scores, curves and transcripts, for a notebook or a script."""

import html
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lightning_cohort.analysis.recommendation import recommend
from lightning_cohort.analysis.report import curves
from lightning_cohort.analysis.report.page import page_text
from lightning_cohort.analysis.report.run_warnings import run_warnings
from lightning_cohort.analysis.summary import run_summary
from lightning_cohort.core.errors import require, suggest
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.metrics_file import read_metrics
from lightning_cohort.run.transcripts import read_episodes

_NOTEBOOK_BYTES = 1 << 20  # Of transcripts, since the notebook stores its output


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
        if (choice := recommend(self._folder.latest_scores())) and choice.has_rivals:
            lines.append(f"To deploy: {choice}")
        validations = self._folder.validated_steps().values()
        if not any(key.endswith("/accuracy") for row in validations for key in row):
            lines.append("Accuracy is unknown: no labeled validation ran.")
        lines += [f"warning: {text}" for text in self.warnings()]
        return "\n".join(filter(None, lines))

    def warnings(self) -> list[str]:
        """The warnings that training printed, recomputed from the metrics and transcripts."""
        return run_warnings(self._folder, self.metrics)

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
        return curves.plot(sections[section])

    def transcripts(self, problems: int = 2, replies: int = 1, step: int | None = None) -> str:
        """The first `problems` of a training step, by default the last, with `replies` a group."""
        paths = sorted(self._folder.transcripts.glob("train-*.jsonl"))
        steps = {int(path.stem.removeprefix("train-")): path for path in paths}
        require(steps, f"{self.path} has no transcripts of training.")
        step = max(steps) if step is None else step
        require(step in steps, f"Step {step} has no transcripts. The last step is {max(steps)}.")
        parts = []
        for episode in read_episodes(steps[step])[:problems]:
            label = f", label {episode['label']}" * (episode["label"] is not None)
            parts.append(f"=== step {step}, {episode['problem']}{label}\n{episode['question']}")
            groups = defaultdict(list)
            for turn in episode["turns"]:
                groups[turn["policy"], turn["role"], turn["group"]].append(turn)
            parts += [_format(turn) for group in groups.values() for turn in group[:replies]]
        return "\n\n".join(parts)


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
