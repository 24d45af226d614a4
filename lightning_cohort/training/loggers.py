"""Send metrics to loggers, and keep a logger's failure from ending the run."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from lightning.fabric.loggers import Logger
from lightning.pytorch.loggers import CSVLogger

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import first_line
from lightning_cohort.training.metrics_logger import MetricsFile

_FIRST_PAUSE_SECONDS = 30.0
_WRITES = ("log_metrics", "save", "finalize")


def log_metrics(loggers: Iterable[Logger], metrics: Mapping[str, float], step: int) -> None:
    """The bounds of intervals go only to files. Any other logger would draw a chart for each."""
    bounds = {key + end for key in metrics for end in ("_low", "_high")}
    charted = {key: value for key, value in metrics.items() if key not in bounds}
    for logger in loggers:
        is_file = isinstance(logger, MetricsFile | CSVLogger)
        logger.log_metrics(dict(metrics if is_file else charted), step=step)


class Guard:
    """Calls a logger, and turns its first failure into a warning.

    A client may retry a dead server for minutes, so each failure is followed by a pause in the
    logging, twice as long as the one before.
    """

    def __init__(self, what: str) -> None:
        self._what = what
        self._pause, self._paused_until, self._has_warned = _FIRST_PAUSE_SECONDS, 0.0, False

    def __call__(self, write: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if time.monotonic() < self._paused_until:
            return
        try:
            write(*args, **kwargs)
        except Exception as error:
            self._paused_until, self._pause = time.monotonic() + self._pause, 2 * self._pause
            # Lightning wraps TensorBoard's OSError in a ValueError.
            reason = getattr(error.__cause__ or error, "strerror", None) or first_line(error)
            if not self._has_warned:
                warn(
                    f"Cannot write {self._what}: {reason.rstrip('.')}. That log will have gaps. "
                    "The run goes on, with its record in metrics.jsonl and transcripts/."
                )
            self._has_warned = True


@contextmanager
def guarded(logger: Logger, what: str) -> Iterator[Guard]:
    """Guard the writes that Lightning makes too. Callbacks still find the logger that was given."""
    guard, own = Guard(what), vars(logger)
    before = {name: own[name] for name in _WRITES if name in own}
    own.update({name: partial(guard, getattr(logger, name)) for name in _WRITES})
    try:
        yield guard
    finally:
        for name in _WRITES:
            del own[name]
        own.update(before)
