"""A run's TensorBoard logs."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch.loggers import TensorBoardLogger

from lightning_cohort.training.loggers import Guard, guarded


@contextmanager
def tensorboard_logger(folder: Path, step: int) -> Iterator[tuple[TensorBoardLogger, Guard]]:
    """A logger that drops what an earlier attempt logged after `step`."""
    logger = TensorBoardLogger(
        folder, name="", version="", default_hp_metric=False, purge_step=step + 1
    )
    previous = threading.excepthook

    def report(failure: threading.ExceptHookArgs) -> None:
        """Hide the traceback of TensorBoard's writer thread. The guard reports that error."""
        is_writer = type(failure.thread).__module__.startswith("tensorboard.")
        if not (is_writer and isinstance(failure.exc_value, OSError)):
            previous(failure)

    threading.excepthook = report
    try:
        with guarded(logger, str(folder)) as guard:
            try:
                yield logger, guard
            finally:
                logger.finalize("finished")
    finally:
        threading.excepthook = previous
