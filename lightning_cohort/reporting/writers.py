"""Attach to a trainer all that writes to its run folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Callback
from lightning.pytorch.loggers import TensorBoardLogger

from lightning_cohort.reporting.metrics_file import MetricsFile
from lightning_cohort.reporting.transcripts import Transcripts
from lightning_cohort.run.folder import RunFolder


@contextmanager
def writing_to(
    trainer: Any, folder: RunFolder, step: int, writers: list[Callback]
) -> Iterator[MetricsFile | None]:
    """On rank 0 alone. Callbacks that are added within the block leave with it too."""
    loggers, callbacks, metrics = trainer.loggers, list(trainer.callbacks), None
    if trainer.is_global_zero:
        metrics = MetricsFile(folder.metrics, step)
        board = TensorBoardLogger(
            folder.tensorboard, name="", version="", default_hp_metric=False, purge_step=step + 1
        )
        trainer.loggers = [*loggers, metrics, board]
        trainer.callbacks += [Transcripts(folder.transcripts), *writers]
    try:
        yield metrics
    finally:
        if metrics is not None:
            board.finalize("finished")
        trainer.loggers, trainer.callbacks = loggers, callbacks
