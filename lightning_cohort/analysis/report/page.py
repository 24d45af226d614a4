"""One HTML page of gains, changed problems, curves and transcripts, which needs no network."""

import json
import math
from collections.abc import Sequence
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning_cohort.analysis.comparison.arms import Arm, group
from lightning_cohort.analysis.comparison.runs import Run, run_folders
from lightning_cohort.analysis.report import answer, curves
from lightning_cohort.analysis.report.about import what_was_run
from lightning_cohort.analysis.report.changed_replies import what_changed
from lightning_cohort.analysis.report.run_warnings import run_warnings
from lightning_cohort.analysis.report.steps import steps_of
from lightning_cohort.analysis.shown_settings import shown_recipe
from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing, require_no_link_out
from lightning_cohort.run.folder import RunFolder

_TRANSCRIPT_BYTES = 24 << 20  # For the whole page
_POINTS = 400  # Of a curve
_SCRIPTS = ("page.js", "replies.js", "changes.js", "transcripts.js", "address.js")


def write_page(runs: list[str], output: str | None) -> None:
    paths, first = run_folders(runs), Path(runs[0]).expanduser()
    folder = first if RunFolder(first).sweep_recipe.exists() else paths[0]
    target = Path(output).expanduser() if output else folder / "report.html"
    for given in runs:
        require_no_link_out(target.parent, Path(given).expanduser())
    text = page_text(paths, _TRANSCRIPT_BYTES)
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")
    print(f"Wrote {target}")


def page_text(paths: Sequence[Path], transcript_bytes: int) -> str:
    require(find_spec("plotly"), "A report needs: pip install plotly")  # `make wheels` omits it.
    from plotly.offline import get_plotlyjs

    runs = [*map(Run, paths)]
    names, grouped = _names(paths), group(runs)
    going = [
        Arm(f"{name}, unfinished", [run])
        for name, run in zip(names, runs, strict=True)
        if not run.is_finished and run.metrics
    ]
    arms = [arm for arm in grouped if arm.runs] + going
    gains, comparison, changes = answer.answer_and_comparison(arms, grouped)
    changed = what_changed(changes, transcript_bytes // 2)
    left = max(transcript_bytes - len(json.dumps(changed)), transcript_bytes // 2)
    unfinished = answer.unfinished([run for run in runs if not run.is_finished], len(runs) == 1)
    content = {
        "about": what_was_run(grouped),
        "answer": unfinished + gains,
        "comparison": comparison,
        "changes": changed,
        "plots": _plots(arms),
        "has_seeds": any(len(arm.runs) > 1 for arm in arms),
        "runs": [
            _summary(name, run, left // len(runs)) for name, run in zip(names, runs, strict=True)
        ],
    }
    # With no "<" in it, nothing that a model wrote can end the script element.
    data = json.dumps(content).replace("<", r"\u003c")
    page, *scripts = (
        (files(__package__) / name).read_text(encoding="utf-8") for name in ("page.html", *_SCRIPTS)
    )
    code = "\n".join([get_plotlyjs() + ";", f"const data = {data};", *scripts])
    return page.replace("/* The scripts go here. */", code)


def _names(paths: Sequence[Path]) -> list[str]:
    """The shortest endings of the paths that are all different."""
    for count in range(1, max(len(path.parts) for path in paths)):
        if len(set(names := ["/".join(path.parts[-count:]) for path in paths])) == len(paths):
            return names
    return [*map(str, paths)]


def _plots(arms: Sequence[Arm]) -> dict[str, Any]:
    """By section, title and label: the steps, the values, and the two ends of the band."""

    def columns(points: curves.Points) -> list[list[float | None]]:
        found = zip(*curves.thinned(points, _POINTS), strict=True)
        return [[float(f"{x:.6g}") if math.isfinite(x) else None for x in each] for each in found]

    metrics = {arm.name: curves.over_seeds([run.metrics for run in arm.runs]) for arm in arms}
    return {
        section: {
            title: {label: columns(points) for label, points in lines.items()}
            for title, lines in panels.items()
        }
        for section, panels in curves.panels(metrics).items()
    }


def _summary(name: str, run: Run, budget: int) -> dict[str, Any]:
    return {
        "name": name,
        "recipe": shown_recipe(run.folder),
        "warnings": run_warnings(run.folder, run.metrics),
        **steps_of(run.folder, budget),
    }
