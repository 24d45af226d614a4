"""Attach a run folder's loggers and warnings to the trainer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger

from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.callbacks.health import (
    DeclineWarnings,
    FirstStepsWarnings,
    MethodWarnings,
)
from lightning_cohort.training.callbacks.interruption import StopOnSignal
from lightning_cohort.training.callbacks.reply_tables import ReplyTables
from lightning_cohort.training.callbacks.transcripts import Transcripts
from lightning_cohort.training.loggers import Guard, guarded
from lightning_cohort.training.metrics_logger import MetricsFile
from lightning_cohort.training.tensorboard import tensorboard_logger

_WITHOUT_REPLIES = "To send only metrics, set trainer.log_replies to false."


@contextmanager
def logging_to(
    trainer: Trainer, folder: RunFolder, step: int, with_replies: bool
) -> Iterator[MetricsFile]:
    """Add the folder's loggers for the block. Callbacks added in the block are removed after it."""
    loggers, callbacks = trainer.loggers, trainer.callbacks  # type: ignore[attr-defined]
    metrics = MetricsFile(folder.metrics, step)
    with ExitStack() as stack:
        board, guard = stack.enter_context(tensorboard_logger(folder.tensorboard, step))
        guards: list[tuple[Logger, Guard]] = [(board, guard)]
        for logger in loggers:
            name = type(logger).__name__
            stack.enter_context(guarded(logger, f"to {name}"))
            # The replies may go to another store, so their failure must not pause the metrics.
            guards.append((logger, Guard(f"replies to {name}", _WITHOUT_REPLIES)))
        tables = [ReplyTables(folder, guards)] if with_replies else []
        writers = [Transcripts(folder.transcripts), *tables] if trainer.is_global_zero else []
        trainer.loggers = [*loggers, metrics, board]
        trainer.callbacks = [*callbacks, *writers, StopOnSignal()]  # type: ignore[attr-defined]
        try:
            yield metrics
        finally:
            trainer.loggers, trainer.callbacks = loggers, callbacks  # type: ignore[attr-defined]
            metrics.finalize("finished")


def warning_callbacks(folder: RunFolder, metrics: MetricsFile) -> list[Callback]:
    rows = metrics.rows
    return [DeclineWarnings(folder, rows), FirstStepsWarnings(), MethodWarnings(folder, rows)]
