"""What each policy was asked, said and earned: a JSONL file per step, a line per turn."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lightning_cohort.run.files import reading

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
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            with reading(f"{path}, line {number}", "Remove that line or the file."):
                turn = json.loads(line)
                if not turn.keys() >= _REQUIRED:
                    raise KeyError(_REQUIRED - turn.keys())
            yield turn
