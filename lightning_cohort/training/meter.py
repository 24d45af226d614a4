"""Measure the time and the memory that steps and validations take."""

import time
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lightning_cohort.core.memory import PeakMemory
from lightning_cohort.records import Batch


class Meter(Callback):
    """CohortModule adds this callback, and logs its figures."""

    _memory: PeakMemory | None = None

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any) -> None:
        self._memory = self._memory or PeakMemory(pl_module.device.type == "cuda")
        self._memory.reset()

    def of_step(self, batch: Batch) -> dict[str, float]:
        """The tokens are those of the step's replies, whether sampled or, as in SFT, given."""
        assert self._memory is not None
        seconds = time.perf_counter() - batch.started
        turns = (turn for episode in batch.episodes for turn in episode.turns)
        tokens = sum(len(turn.where_sampled(turn.token_ids)) for turn in turns)
        return {
            "time/step": seconds,
            "time/tokens_per_second": tokens / seconds,
            "memory/peak_gb": self._memory.gb,
        }

    def on_validation_start(self, *_: Any) -> None:
        self._validation_started = time.perf_counter()

    def of_validation(self) -> dict[str, float]:
        return {"time/validation": time.perf_counter() - self._validation_started}

    def teardown(self, *_: Any, **__: Any) -> None:
        if self._memory:
            self._memory.close()
            self._memory = None

    on_exception = teardown
