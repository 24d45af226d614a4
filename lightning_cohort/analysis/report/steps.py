"""The transcripts of a run's steps, as many as fit the page, each under a name in words."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.transcripts import read_episodes, read_glossary

_FILES = 40  # For each run


def steps_of(folder: RunFolder, budget: int) -> dict[str, Any]:
    paths = sorted(folder.transcripts.glob("*-*.jsonl"))
    training = list(folder.training_transcripts().values())
    held_out = sorted({*paths} - {*training})
    shown = _spread(training, _FILES * 3 // 4) + _spread(held_out, _FILES // 4)
    transcripts = {}
    for path in shown:
        episodes, left = read_episodes(path), budget // len(shown)
        kept: list[Any] = []
        for episode in episodes:
            left -= len(json.dumps(episode))
            if left <= 0 and kept:
                break
            kept.append(episode)
        facts = {"name": _name(path), "is_training": path in training}
        transcripts[path.stem] = facts | {"episodes": kept, "of": len(episodes)}
    glossary = read_glossary(folder.transcripts)
    return {"transcripts": transcripts, "files": len(paths), "glossary": glossary}


def _name(path: Path) -> str:
    stage, _, number = path.stem.rpartition("-")
    if not number.isdecimal():
        return path.stem
    if stage == "train":
        return f"training, step {int(number)}"
    name = "held out" if stage == "val" else f"held out ({stage.removeprefix('bench-')})"
    return f"{name}, after step {int(number)}" if int(number) else f"{name}, before training"


def _spread(paths: Sequence[Path], count: int) -> list[Path]:
    """Up to `count` paths, evenly spaced, including the first and the last."""
    return sorted({paths[round(n * (len(paths) - 1) / (count - 1))] for n in range(count) if paths})
