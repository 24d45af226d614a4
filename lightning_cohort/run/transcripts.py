"""What each policy was asked, said and earned: a JSONL file per step, a line per turn."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.files import replacing
from lightning_cohort.run import migrate
from lightning_cohort.run.files import reading

OPTIONAL_FIELDS = ("rewards", "tool_messages")
_SHARED = ("problem", "question", "label", "episode_notes")
_REQUIRED = {*_SHARED, "step", "episode", "policy", "prompt", "answer", "spans"}
_OWN = (
    *("policy", "role", "group", "text", "prefill", "answer", "reward", "correct", "truncated"),
    *("demonstration", "trainable", "grader_failed", "notes", "parent", *OPTIONAL_FIELDS),
)
_GLOSSARY = "glossary.json"


def transcript_name(stage: str, step: int) -> str:
    """`stage` is "train", or a held-out set's prefix such as "bench/gsm8k"."""
    return f"{stage.replace('/', '-')}-{step:06d}.jsonl"


def read_episodes(path: Path) -> list[dict[str, Any]]:
    """The turns by episode. A turn's `prompt` is an index into its episode's `prompts`."""
    episodes: dict[int, dict[str, Any]] = {}
    for turn in map(migrate.turn, read_turns(path)):
        empty: dict[str, Any] = {key: turn[key] for key in _SHARED} | {"prompts": [], "turns": []}
        episode = episodes.setdefault(turn["episode"], empty)
        own = {key: turn.get(key) for key in _OWN}
        own["tool_messages"] = [*map(_as_line, own["tool_messages"] or ())]
        own |= {key: turn.get(key) or [] for key in ("teams", "wins")}
        own |= {"reward": _earned(turn), "has_spans": bool(turn["spans"])}
        if turn["prompt"] not in episode["prompts"]:
            episode["prompts"].append(turn["prompt"])
        episode["turns"].append(own | {"prompt": episode["prompts"].index(turn["prompt"])})
    return list(episodes.values())


def _earned(turn: dict[str, Any]) -> float | None:
    """A turn's whole reward, with that of its spans."""
    reward, spans = turn.get("reward"), turn["spans"]
    if not spans or (reward is not None and not turn.get("rewards")):
        return reward
    if turn.get("demonstration") and all(span.get("advantage") is None for span in spans):
        return reward  # It is imitated, so its span holds a weight in the loss.
    return (reward or 0.0) + sum(span["reward"] for span in spans)


def write_glossary(folder: Path, terms: Mapping[str, str]) -> None:
    with replacing(folder / _GLOSSARY) as draft:
        draft.write_text(json.dumps(terms, indent=2))


def read_glossary(folder: Path) -> dict[str, str]:
    """What the method says of its terms in this folder of transcripts, if anything."""
    path = folder / _GLOSSARY
    with reading(path, "Remove it."):
        return dict(json.loads(path.read_bytes())) if path.exists() else {}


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
