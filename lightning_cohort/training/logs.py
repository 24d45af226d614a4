"""What a command logs to its run folder, and the warnings that are drawn from those logs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Callback

from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.callbacks.interruption import StopOnSignal
from lightning_cohort.training.callbacks.transcripts import Transcripts
from lightning_cohort.training.health import ConstantRewardWarnings, DeclineWarnings, MethodWarnings
from lightning_cohort.training.metrics_logger import MetricsFile
from lightning_cohort.training.tensorboard import tensorboard_logger


@contextmanager
def logging_to(trainer: Any, folder: RunFolder, step: int) -> Iterator[MetricsFile]:
    """Add the folder's loggers. They, and any callback added in the block, leave after it."""
    loggers, callbacks = trainer.loggers, trainer.callbacks
    metrics = MetricsFile(folder.metrics, step)
    writers = [Transcripts(folder.transcripts)] if trainer.is_global_zero else []
    with tensorboard_logger(folder.tensorboard, step) as board:
        trainer.loggers = [*loggers, metrics, board]
        trainer.callbacks = [*callbacks, *writers, StopOnSignal()]
        try:
            yield metrics
        finally:
            trainer.loggers, trainer.callbacks = loggers, callbacks


def warning_callbacks(folder: RunFolder, metrics: MetricsFile) -> list[Callback]:
    declines = DeclineWarnings(metrics.rows, folder.conditions)
    return [declines, ConstantRewardWarnings(), MethodWarnings(metrics.rows)]
