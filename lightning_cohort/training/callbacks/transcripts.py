"""Write each step's and each validation's transcript."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from lightning_cohort.core.files import replacing
from lightning_cohort.core.masking import masked_texts
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.decoding import SAMPLED_SUFFIX
from lightning_cohort.records import Batch, Episode, Turn
from lightning_cohort.run.transcripts import OPTIONAL_FIELDS, transcript_name, write_glossary
from lightning_cohort.training.module import CohortModule

_TURN_FIELDS = (
    *("policy", "role", "group", "prompt", "prefill", "text", "truncated", "answer"),
    *("grader_failed", "reward", "demonstration", "trainable", "shortened", "notes", "temperature"),
)


class Transcripts(Callback):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._unwritten: Batch | None = None
        self._held_out: dict[str, list[Batch]] = {}

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: CohortModule, batch: Batch, batch_idx: int
    ) -> None:
        self._unwritten = batch

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: CohortModule, *_: Any) -> None:
        """Write before the weights change, so that a failure here can still save the last step."""
        batch, self._unwritten = self._unwritten, None
        if batch is not None:
            self._write("train", trainer.global_step + 1, batch.episodes, pl_module)

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: CohortModule, outputs: Any, batch: Batch, *_: Any
    ) -> None:
        self._held_out.setdefault(batch.benchmark, []).append(batch)

    def on_validation_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        for name, batches in self._held_out.items():  # A rollback replaces a batch's episodes.
            episodes = [episode for batch in batches for episode in batch.episodes]
            held = pl_module.scores[name].held
            self._write(held.prefix, pl_module.completed_steps, episodes, pl_module, held)
        self._held_out = {}

    def _write(
        self,
        stage: str,
        step: int,
        episodes: Sequence[Episode],
        module: CohortModule,
        held: HeldOutSet | None = None,
    ) -> None:
        if terms := module.method.glossary():
            write_glossary(self._folder, masked_texts(dict(terms)))
        task = held.task if held else module.task
        path = self._folder / transcript_name(stage, step)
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
                if problem.history:
                    shared["history"] = problem.history
                places = {turn: place for place, turn in enumerate(episode.turns)}
                winners = _vote_winners(episode, held) if held else {}
                for turn in episode.turns:
                    line = shared | {name: getattr(turn, name) for name in _TURN_FIELDS}
                    line["turn"] = places[turn]
                    line["parent"] = places.get(turn.parent) if turn.parent else None
                    line["teams"] = [k for k, finals in episode.finals.items() if turn in finals]
                    if wins := [team for team, winner in winners.items() if winner is turn]:
                        line["wins"] = wins
                    line["correct"] = task.check(turn, problem)
                    line["tokens"] = len(turn.where_sampled(turn.token_ids))
                    line |= {key: value for key in OPTIONAL_FIELDS if (value := getattr(turn, key))}
                    line["spans"] = [asdict(span) for span in turn.spans]
                    text = json.dumps(masked_texts(line), ensure_ascii=False, default=str)
                    file.write(text + "\n")


def _vote_winners(episode: Episode, held: HeldOutSet) -> dict[str, Turn]:
    """The one reply that is scored, for each team that answers by a vote."""
    teams = {k: v for k, v in episode.finals.items() if not k.endswith(SAMPLED_SUFFIX)}
    scored = {team: held.scored_turns(finals) for team, finals in teams.items()}
    return {team: turns[0] for team, turns in scored.items() if len(turns) < len(teams[team])}
