"""Stop cleanly on SIGTERM or Ctrl-C."""

import os
import signal
import threading
from contextlib import suppress
from typing import Any

from lightning import Callback, LightningModule, Trainer

from lightning_cohort.core import ranks
from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.screens import ERASE_BELOW, is_terminal


class Interrupted(CohortError):
    on_every_rank = True

    def __init__(self, message: str, number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.exit_code = 128 + number


class StopOnSignal(Callback):
    """Stop all ranks together before the next batch, once any of them has received a signal.

    The handler replaces Lightning's, which saves nothing and exits with 0. Lightning restores the
    process's own handlers when the run ends.
    """

    def __init__(self) -> None:
        self._received = 0

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.on_train_start(trainer, pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._set_flag)

    def on_train_batch_start(self, *_: Any, **__: Any) -> None:
        self._stop_if_asked()

    def on_validation_batch_start(self, *_: Any, **__: Any) -> None:
        self._stop_if_asked()

    def _set_flag(self, number: int, _: Any) -> None:
        if self._received == number == signal.SIGINT:
            raise KeyboardInterrupt
        if not self._received and ranks.index() == 0:
            # The usual printing takes a lock that the interrupted code may hold.
            message = "\nStopping at the end of this batch. Ctrl-C again stops now, unsaved.\n"
            with suppress(OSError):  # Ctrl-C also ends the reader of a pipe, such as tee.
                os.write(2, f"{ERASE_BELOW * is_terminal()}{message}".encode())
        self._received = number

    def _stop_if_asked(self) -> None:
        if number := max(ranks.gather(self._received)):
            raise Interrupted(f"Stopped by {signal.Signals(number).name}.", number)
