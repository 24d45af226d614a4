"""Pick a few replies of a transcript, as rows that are safe to show and bounded in size."""

from functools import lru_cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from lightning_cohort.core.console import plain_text
from lightning_cohort.core.errors import CohortError
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.transcripts import read_episodes, transcript_name

MAX_ROWS = 16
_MAX_CHARACTERS = {"question": 500, "prompt": 1000, "reply": 2000}
_OTHER_CHARACTERS = 200

Row = dict[str, Any]


def sample_replies(folder: RunFolder, stage: str, step: int) -> list[Row]:
    """The best and the worst reply of each group, from the first problems.

    The rows are shared equally among the policies, their roles and the teams that they answer for.
    A transcript's secrets are already masked.
    """
    path = folder.transcripts / transcript_name(stage, step)
    try:
        found = path.stat()
        return _sample(path, (found.st_ino, found.st_mtime_ns))
    except (OSError, CohortError):  # The run needs no transcript, so the user may remove them.
        return []


@lru_cache(maxsize=8)
def _sample(path: Path, version: tuple[int, int]) -> list[Row]:
    """The view and the loggers share one reading of each version of a file."""
    picked: dict[tuple[str, ...], list[tuple[Row, Row]]] = {}
    for episode in read_episodes(path):
        groups: dict[tuple[str, ...], list[Row]] = {}
        for turn in episode["turns"]:
            key = (turn["group"], turn["policy"], turn["role"], *turn["teams"])
            groups.setdefault(key, []).append(turn)
        for key, turns in groups.items():
            best, worst = max(turns, key=_merit), min(turns, key=_merit)
            shown = [best] if best is worst else [best, worst]
            picked.setdefault(key[1:], []).extend((episode, turn) for turn in shown)
    in_turn = filter(None, chain(*zip_longest(*picked.values())))
    return [_row(*each) for each in islice(in_turn, MAX_ROWS)]


def shortened(text: str, limit: int) -> str:
    """Leave out the middle, since an answer comes last."""
    head = limit // 3
    return text if len(text) <= limit else f"{text[:head]} […] {text[head + 5 - limit :]}"


def _merit(turn: Row) -> tuple[float, bool]:
    return turn["reward"] or 0.0, bool(turn["correct"])


def _row(episode: Row, turn: Row) -> Row:
    prefill = turn["prefill"] or ""
    texts = {
        "policy": turn["policy"],
        "role": turn["role"],
        "answers_for": ", ".join(turn["teams"]) or None,
        "problem": episode["problem"],
        "question": episode["question"],
        "prompt": episode["prompts"][turn["prompt"]].removesuffix(prefill),
        "reply": "\n".join([*turn["tool_messages"], prefill + turn["text"]]),
        "answer": turn["answer"],
        "label": episode["label"],
    }
    row: Row = {
        key: shortened(plain_text(str(text)), _MAX_CHARACTERS.get(key, _OTHER_CHARACTERS))
        if text is not None
        else None
        for key, text in texts.items()
    }
    return row | {key: turn[key] for key in ("correct", "reward", "truncated")}
