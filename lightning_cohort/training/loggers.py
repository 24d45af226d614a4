"""Send metrics to loggers, and keep a logger's failure from ending the run."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from lightning.fabric.loggers import Logger
from lightning.pytorch.loggers import CSVLogger

from lightning_cohort.core import ranks
from lightning_cohort.core.console import warn, working_on
from lightning_cohort.core.errors import CohortError, first_line
from lightning_cohort.training.metrics_logger import MetricsFile

_FIRST_PAUSE_SECONDS = 30.0
_MAX_UNSENT = 1000


def log_metrics(loggers: Iterable[Logger], metrics: Mapping[str, float], step: int) -> None:
    """The bounds of intervals go only to files. Any other logger would draw a chart for each."""
    bounds = {key + end for key in metrics for end in ("_low", "_high")}
    charted = {key: value for key, value in metrics.items() if key not in bounds}
    for logger in loggers:
        is_file = isinstance(logger, MetricsFile | CSVLogger)
        logger.log_metrics(dict(metrics if is_file else charted), step=step)


@contextmanager
def opening(loggers: Iterable[Logger]) -> Iterator[None]:
    """Connect the loggers before the block's slow work. If it fails, their runs are marked so."""
    opened = []

    def connect() -> None:
        for logger in loggers:
            name = type(logger).__name__
            try:
                with working_on(f"connecting to {name}"), suppress(NotImplementedError):
                    getattr(logger, "experiment", None)  # A logger connects on this first use.
            except Exception as error:
                raise CohortError(
                    f"trainer.logger: {name} cannot start: {_reason(error)}. Check its settings "
                    "and that its server is running, or remove it."
                ) from None
            opened.append(logger)

    try:
        ranks.on_first(connect)
        yield
    except BaseException:
        for logger in opened:
            with suppress(Exception):
                logger.finalize("failed")
        raise


class Guard:
    """Calls a logger, and turns its first failure into a warning.

    A client may retry a dead server for minutes, so a failure is followed by a pause in the
    logging, which doubles until a write succeeds. The metrics of a pause are sent after it.
    """

    def __init__(self, what: str, advice: str = "") -> None:
        self._what, self._advice = what, advice
        self._pause, self._paused_until = _FIRST_PAUSE_SECONDS, 0.0
        self._has_warned = self._is_sending = False
        self._unsent: deque[Callable[[], None]] = deque(maxlen=_MAX_UNSENT)

    def __call__(self, write: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Write, except during a pause."""
        if self._catch_up():
            self._try(partial(write, *args, **kwargs))

    def queue(self, write: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Write now, or else after the pause."""
        self._unsent.append(partial(write, *args, **kwargs))
        self._catch_up()

    def finish(self, write: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        """Try what is queued and then this, even during a pause."""
        self._paused_until = 0.0
        self._catch_up()
        self._try(partial(write, *args, **kwargs))

    def _catch_up(self) -> bool:
        """Send what is queued, and return whether the logger is ready for more."""
        if self._is_sending:  # A logger's `log_metrics` may call its own `save`.
            return True
        if time.monotonic() < self._paused_until:
            return False
        self._is_sending, unsent = True, self._unsent
        try:
            while unsent:
                if not self._try(unsent[0]):
                    # If the newest is accepted, then the logger is up, and refuses the oldest.
                    if len(unsent) == 1 or not self._try(unsent[-1]):
                        return False
                    unsent.pop()
                    self._try(unsent[0])  # It may have come up only just now.
                    self._paused_until = 0.0
                unsent.popleft()
        finally:
            self._is_sending = False
        return True

    def _try(self, write: Callable[[], None]) -> bool:
        started = time.monotonic()
        try:
            write()
        except Exception as error:
            if started >= self._paused_until and self._paused_until:
                self._pause *= 2
            self._paused_until = time.monotonic() + self._pause
            if not self._has_warned:
                warn(
                    f"Cannot write {self._what}: {_reason(error)}. It will be tried again, but "
                    "that log may have gaps. The run goes on, with its record in metrics.jsonl "
                    f"and transcripts/. {self._advice}".rstrip()
                )
            self._has_warned = True
            return False
        self._pause, self._paused_until = _FIRST_PAUSE_SECONDS, 0.0
        return True


@contextmanager
def guarded(logger: Logger, what: str) -> Iterator[Guard]:
    """Guard the writes that Lightning makes too. Callbacks still find the logger that was given."""
    guard, own = Guard(what), vars(logger)
    ways = {
        "log_hyperparams": guard.queue,
        "log_metrics": guard.queue,
        "save": guard.__call__,
        "finalize": guard.finish,
    }
    before = {name: own[name] for name in ways if name in own}
    own.update({name: partial(way, getattr(logger, name)) for name, way in ways.items()})
    try:
        yield guard
    finally:
        for name in ways:
            del own[name]
        own.update(before)


def _reason(error: Exception) -> str:
    """Lightning wraps TensorBoard's OSError in a ValueError."""
    return (getattr(error.__cause__ or error, "strerror", None) or first_line(error)).rstrip(".")
