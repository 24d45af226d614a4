"""What each policy was asked, said and earned: a JSONL file per step, a line per turn."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import Callback

from lightning_cohort.core.errors import require
from lightning_cohort.core.files import replacing
from lightning_cohort.core.masking import masked_texts
from lightning_cohort.records import Batch, Episode
from lightning_cohort.tasks import Task

_TURN_FIELDS = (
    *("policy", "role", "group", "prompt", "prefill", "text", "truncated", "answer"),
    *("grader_failed", "reward", "demonstration", "trainable", "shortened", "notes", "temperature"),
)
_IF_ANY = ("rewards", "tool_messages")
_SHARED = ("problem", "question", "label", "episode_notes")
_REQUIRED = {*_SHARED, "step", "episode", "policy", "prompt", "answer", "spans"}
_OWN = (
    *("policy", "role", "group", "text", "prefill", "answer", "reward", "correct", "truncated"),
    *("demonstration", "notes", "parent", "teams", *_IF_ANY),
)


class Transcripts(Callback):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unwritten: Batch | None = None
        self._held_out: dict[str, list[Episode]] = {}

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._unwritten = batch

    def on_before_optimizer_step(self, trainer: Any, pl_module: Any, optimizer: Any) -> None:
        """Write before the weights change, so that a failure here can still save the last step."""
        batch, self._unwritten = self._unwritten, None
        if batch is not None:
            self._write("train", trainer.global_step + 1, batch.episodes, pl_module.task)

    def on_validation_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Batch, *args: Any, **kwargs: Any
    ) -> None:
        self._held_out.setdefault(batch.benchmark, []).extend(batch.episodes)

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        for name, episodes in self._held_out.items():
            held = pl_module.scores[name].held
            self._write(
                held.prefix.replace("/", "-"), pl_module.completed_steps, episodes, held.task
            )
        self._held_out = {}

    def _write(self, stage: str, step: int, episodes: Sequence[Episode], task: Task) -> None:
        path = self._folder / f"{stage}-{step:06d}.jsonl"
        with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
            for number, episode in enumerate(episodes):
                problem = episode.problem
                shared = {
                    "step": step,
                    "episode": number,
                    "problem": problem.id,
                    "question": problem.question,
                    "label": problem.answer,
                    "episode_notes": episode.notes | episode.scores,
                }
                shared |= {"history": problem.history} if problem.history else {}
                places = {turn: place for place, turn in enumerate(episode.turns)}
                for turn in episode.turns:
                    line = shared | {name: getattr(turn, name) for name in _TURN_FIELDS}
                    line["turn"] = places[turn]
                    line["parent"] = places.get(turn.parent) if turn.parent else None
                    line["teams"] = [k for k, finals in episode.finals.items() if turn in finals]
                    line["correct"] = task.check(turn, problem)
                    line["tokens"] = len(turn.where_sampled(turn.token_ids))
                    line |= {key: value for key in _IF_ANY if (value := getattr(turn, key))}
                    line["spans"] = [asdict(span) for span in turn.spans]
                    print(
                        json.dumps(masked_texts(line), ensure_ascii=False, default=str), file=file
                    )


def read_episodes(path: Path) -> list[dict[str, Any]]:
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
            try:
                turn = json.loads(line)
                is_whole = turn.keys() >= _REQUIRED
            except (ValueError, AttributeError):
                is_whole = False
            require(is_whole, f"{path}, line {number} is damaged. Remove that line or the file.")
            yield turn
