"""A run's TensorBoard logs. They repeat metrics.csv, so the run goes on if writing them fails."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import TensorBoardLogger

from lightning_cohort.core.console import warn


class _Logger(TensorBoardLogger):
    _has_failed = False

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self._attempt(super().log_metrics, metrics, step)

    def save(self) -> None:
        self._attempt(super().save)

    def finalize(self, status: str) -> None:
        self._attempt(super().finalize, status)

    def _attempt(self, write: Callable[..., None], *args: Any) -> None:
        if self._has_failed:
            return
        try:
            write(*args)
        except (OSError, ValueError) as error:  # Lightning wraps an OSError in a ValueError.
            cause = error if isinstance(error, OSError) else error.__cause__
            if not isinstance(cause, OSError):
                raise
            self._has_failed = True
            warn(f"Cannot write {self.save_dir}: {cause.strerror}. TensorBoard's logs end here.")


@contextmanager
def tensorboard_logger(folder: Path, step: int) -> Iterator[TensorBoardLogger]:
    """A logger that drops what an earlier attempt logged after `step`."""
    logger = _Logger(folder, name="", version="", default_hp_metric=False, purge_step=step + 1)
    previous = threading.excepthook

    def report(failure: threading.ExceptHookArgs) -> None:
        """Hide the traceback of TensorBoard's writer thread. The logger reports that error."""
        is_writer = type(failure.thread).__module__.startswith("tensorboard.")
        if not (is_writer and isinstance(failure.exc_value, OSError)):
            previous(failure)

    threading.excepthook = report
    try:
        yield logger
    finally:
        logger.finalize("finished")
        threading.excepthook = previous
