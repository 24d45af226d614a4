"""The warnings on each step's replies, which CohortModule gives under any Trainer."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from lightning_cohort.core.console import warn
from lightning_cohort.evaluation.health import HealthMonitor
from lightning_cohort.records import Batch


class HealthWarnings(Callback):
    def __init__(self) -> None:
        self._monitor = HealthMonitor()

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Batch,
        batch_idx: int,
    ) -> None:
        answers = [
            (turn.policy, number, turn.answer)
            for number, episode in enumerate(batch.episodes)
            for turn in episode.turns
            if turn.token_ids  # A served policy has none, and does not learn.
        ]
        for message in self._monitor.warnings(trainer.global_step, batch.metrics, answers):
            warn(message)
