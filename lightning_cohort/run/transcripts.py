"""What each policy was asked, said and earned: a JSONL file per step, a line per turn."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from lightning_cohort.core.errors import CohortError

OPTIONAL_FIELDS = ("rewards", "tool_messages")
_SHARED = ("problem", "question", "label", "episode_notes")
_REQUIRED = {*_SHARED, "step", "episode", "policy", "prompt", "answer", "spans"}
_OWN = (
    *("policy", "role", "group", "text", "prefill", "answer", "reward", "correct", "truncated"),
    *("demonstration", "notes", "parent", "teams", *OPTIONAL_FIELDS),
)


def read_episodes(path: Path) -> list[dict[str, Any]]:
    """The turns by episode. A turn's `prompt` is an index into its episode's `prompts`."""
    episodes: dict[int, dict[str, Any]] = {}
    for turn in read_turns(path):
        empty: dict[str, Any] = {key: turn[key] for key in _SHARED} | {"prompts": [], "turns": []}
        episode = episodes.setdefault(turn["episode"], empty)
        own = {key: turn.get(key) for key in _OWN}
        own["tool_messages"] = [*map(_as_line, own["tool_messages"] or ())]
        if own["reward"] is None and turn["spans"]:
            own["reward"] = sum(span["reward"] for span in turn["spans"])
        if turn["prompt"] not in episode["prompts"]:
            episode["prompts"].append(turn["prompt"])
        episode["turns"].append(own | {"prompt": episode["prompts"].index(turn["prompt"])})
    return list(episodes.values())


def _as_line(message: dict[str, Any]) -> str:
    if message["role"] == "tool":
        return f"[{message['name']} returns] {message['content']}"
    calls = (call["function"] for call in message.get("tool_calls", ()))
    lines = (f"[calls {c['name']}] {json.dumps(c['arguments'], ensure_ascii=False)}" for c in calls)
    return "\n".join([message["content"].strip(), *lines]).strip()


def read_turns(path: Path) -> Iterator[dict[str, Any]]:
    """A report reads every turn of a run, so this uses a parser that is faster than `json`."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                turn = from_json(line.removeprefix(BOM_UTF8))
            except ValueError:
                turn = None
            if not (isinstance(turn, dict) and turn.keys() >= _REQUIRED):
                raise CohortError(
                    f"{path}, line {number} is damaged. Remove that line or the file."
                )
            yield turn
