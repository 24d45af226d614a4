"""report: one HTML page of curves, warnings and transcripts, which needs no network."""

import base64
import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from lightning_cohort.errors import CohortError, require
from lightning_cohort.evaluation.health import HealthWarnings, declines
from lightning_cohort.files import replacing
from lightning_cohort.reporting import curves
from lightning_cohort.reporting.metrics_file import read_metrics
from lightning_cohort.reporting.tables import cell
from lightning_cohort.run.folder import RunFolder

_TRANSCRIPT_BYTES = 24 << 20  # For the whole page
_FILES = 40  # For each run
_SHARED = ("problem", "question", "label", "episode_notes")
_OWN = (
    *("policy", "role", "group", "text", "prefill", "answer", "reward", "correct", "truncated"),
    *("demonstration", "notes", "parent", "teams"),
)


def run(runs: list[str], output: str | None) -> None:
    paths = list(dict.fromkeys(Path(run).expanduser().resolve() for run in runs))
    names = [path.name for path in paths]
    names = names if len(set(names)) == len(names) else [str(path) for path in paths]
    folders = {name: RunFolder(path) for name, path in zip(names, paths, strict=True)}
    target = Path(output).expanduser() if output else paths[0] / "report.html"
    require(target.suffix in (".html", ".htm"), f"--output is {output}. Name an .html file.")
    rows = {name: _metrics(folder) for name, folder in folders.items()}
    content = {
        "plots": {title: _svg(panels) for title, panels in curves.panels(rows).items()},
        "runs": [
            _summary(name, f, rows[name], _TRANSCRIPT_BYTES // len(folders))
            for name, f in folders.items()
        ],
    }
    # With no "<" in it, nothing that a model wrote can end the script element.
    data = json.dumps(content).replace("<", r"\u003c")
    page = (files("lightning_cohort.reporting") / "report.html").read_text(encoding="utf-8")
    with replacing(target) as draft:
        draft.write_text(page.replace('"DATA"', data, 1), encoding="utf-8")
    print(f"Wrote {target}")


def _metrics(folder: RunFolder) -> curves.Rows:
    try:
        rows = read_metrics(folder.metrics)
    except (KeyError, ValueError, TypeError, OSError):
        raise CohortError(f"{folder.metrics} is damaged, or is another program's.") from None
    require(rows, f"{folder.root} has no metrics.csv. Name a run folder.")
    return rows


def _svg(panels: dict[str, curves.Lines]) -> str:
    buffer = io.BytesIO()
    curves.plot(panels).savefig(buffer, format="svg")
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()


def _summary(name: str, folder: RunFolder, rows: curves.Rows, budget: int) -> dict[str, Any]:
    paths = sorted(folder.transcripts.glob("*-*.jsonl"))
    training = [path for path in paths if path.name.startswith("train-")]
    shown = _spread(training, _FILES * 3 // 4) + _spread(
        sorted({*paths} - {*training}), _FILES // 4
    )
    transcripts = {}
    for path in shown:
        episodes, left = _episodes(path), budget // len(shown)
        kept: list[Any] = []
        for episode in episodes:
            left -= len(json.dumps(episode))
            kept += [episode] if left > 0 or not kept else []
        transcripts[path.stem] = {"episodes": kept, "of": len(episodes)}
    return {
        "name": name,
        "recipe": folder.config.read_text(encoding="utf-8") if folder.config.is_file() else "",
        "scores": _scores(rows),
        "warnings": list(_warnings(training, rows)),
        "transcripts": transcripts,
        "files": len(paths),
    }


def _spread(paths: Sequence[Path], count: int) -> list[Path]:
    """Evenly, with the first and the last."""
    return sorted({paths[round(n * (len(paths) - 1) / (count - 1))] for n in range(count) if paths})


def _scores(rows: curves.Rows) -> list[list[str]]:
    found = []
    for key in sorted({k for row in rows.values() for k in row if f"{k}_low" in row}):
        steps = sorted(step for step, row in rows.items() if key in row)
        cells = [f"{cell(rows[n], key)} at step {n}" for n in (steps[0], steps[-1])]
        found += [[key, *cells]] if key.endswith(("/accuracy", "/sum")) else []
    return found


def _warnings(paths: Sequence[Path], rows: curves.Rows) -> Iterator[str]:
    """Those that the run gave as it went, found again from what it wrote."""
    health, policies = HealthWarnings(), dict[str, None]()
    for path in paths:
        answers: dict[str, dict[int, list[str | None]]] = defaultdict(lambda: defaultdict(list))
        for turn in _turns(path):
            answers[turn["policy"]][turn["episode"]].append(turn["answer"])
        for name, groups in answers.items():
            yield from health.warnings(
                turn["step"], name, rows.get(turn["step"], {}), [*groups.values()]
            )
        policies |= dict.fromkeys(answers)
    yield from (message for _, message in declines(rows, policies))


def _episodes(path: Path) -> list[dict[str, Any]]:
    episodes: dict[int, dict[str, Any]] = {}
    for turn in _turns(path):
        empty: dict[str, Any] = {key: turn[key] for key in _SHARED} | {"prompts": [], "turns": []}
        episode = episodes.setdefault(turn["episode"], empty)
        own = {key: turn.get(key) for key in _OWN}
        if own["reward"] is None and turn["spans"]:
            own["reward"] = sum(span["reward"] for span in turn["spans"])
        if turn["prompt"] not in episode["prompts"]:
            episode["prompts"].append(turn["prompt"])
        episode["turns"].append(own | {"prompt": episode["prompts"].index(turn["prompt"])})
    return list(episodes.values())


def _turns(path: Path) -> Iterator[dict[str, Any]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                turn = json.loads(line)
                is_whole = turn.keys() >= {
                    *_SHARED,
                    "step",
                    "episode",
                    "policy",
                    "prompt",
                    "answer",
                    "spans",
                }
            except (ValueError, AttributeError):
                is_whole = False
            require(is_whole, f"{path}, line {number} is damaged. Remove that line or the file.")
            yield turn
