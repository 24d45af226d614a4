"""One HTML page of curves, warnings and transcripts, which needs no network."""

import base64
import io
import json
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing
from lightning_cohort.evaluation.conditions import History, first_and_last
from lightning_cohort.evaluation.tables import cell
from lightning_cohort.records import Metrics
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.report import curves
from lightning_cohort.run.report.run_report import RunReport
from lightning_cohort.run.transcripts import read_episodes

_TRANSCRIPT_BYTES = 24 << 20  # For the whole page
_FILES = 40  # For each run


def write_page(runs: list[str], output: str | None) -> None:
    paths = list(dict.fromkeys(Path(run).expanduser().resolve() for run in runs))
    names = [path.name for path in paths]
    names = names if len(set(names)) == len(names) else [str(path) for path in paths]
    target = Path(output).expanduser() if output else paths[0] / "report.html"
    require(target.suffix in (".html", ".htm"), f"--output is {output}. Name an .html file.")
    reports = {name: RunReport(path) for name, path in zip(names, paths, strict=True)}
    rows = {name: report.metrics for name, report in reports.items()}
    content = {
        "plots": {title: _svg(panels) for title, panels in curves.panels(rows).items()},
        "runs": [
            _summary(name, report, _TRANSCRIPT_BYTES // len(reports))
            for name, report in reports.items()
        ],
    }
    # With no "<" in it, nothing that a model wrote can end the script element.
    data = json.dumps(content).replace("<", r"\u003c")
    page = (files(__package__) / "page.html").read_text(encoding="utf-8")
    with replacing(target) as draft:
        draft.write_text(page.replace('"DATA"', data, 1), encoding="utf-8")
    print(f"Wrote {target}")


def _svg(panels: dict[str, curves.Lines]) -> str:
    buffer = io.BytesIO()
    curves.plot(panels).savefig(buffer, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _summary(name: str, report: RunReport, budget: int) -> dict[str, Any]:
    folder = RunFolder(report.path)
    paths = sorted(folder.transcripts.glob("*-*.jsonl"))
    training = [path for path in paths if path.name.startswith("train-")]
    shown = _spread(training, _FILES * 3 // 4) + _spread(
        sorted({*paths} - {*training}), _FILES // 4
    )
    transcripts = {}
    for path in shown:
        episodes, left = read_episodes(path), budget // len(shown)
        kept: list[Any] = []
        for episode in episodes:
            left -= len(json.dumps(episode))
            kept += [episode] if left > 0 or not kept else []
        transcripts[path.stem] = {"episodes": kept, "of": len(episodes)}
    return {
        "name": name,
        "recipe": folder.config.read_text(encoding="utf-8") if folder.config.is_file() else "",
        "scores": _scores(report.metrics, folder.conditions()),
        "warnings": report.warnings(),
        "transcripts": transcripts,
        "files": len(paths),
    }


def _spread(paths: Sequence[Path], count: int) -> list[Path]:
    """Up to `count` paths, evenly spaced, including the first and the last."""
    return sorted({paths[round(n * (len(paths) - 1) / (count - 1))] for n in range(count) if paths})


def _scores(rows: Metrics, history: History) -> list[list[str]]:
    found = []
    for key in sorted({k for row in rows.values() for k in row if f"{k}_low" in row}):
        steps = first_and_last((step for step, row in rows.items() if key in row), history)
        cells = [f"{cell(rows[n], key)} at step {n}" for n in (steps[0], steps[-1])]
        found += [[key, *cells]] if re.search("/(accuracy|f1|sum|reward|rewards/.+)$", key) else []
    return found
