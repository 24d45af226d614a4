"""A pseudo-terminal on stderr, and what the emulator pyte makes of its output."""

import os
import sys
import termios
import threading
import time
from contextlib import contextmanager, suppress

import pyte
import pytest


class Terminal:
    def __init__(self, columns, rows):
        self.screen, self.raw = pyte.HistoryScreen(columns, rows, history=1000), b""
        self._stream, self._lock = pyte.ByteStream(self.screen), threading.Lock()

    def read(self, descriptor):
        with suppress(OSError):  # The other end was closed.
            while data := os.read(descriptor, 65536):
                with self._lock:
                    self.raw += data
                    self._stream.feed(data)

    @property
    def text(self):
        """The scrollback and the screen."""
        with self._lock:
            columns = range(self.screen.columns)
            past = ["".join(line[x].data for x in columns) for line in self.screen.history.top]
            return "\n".join(line.rstrip() for line in [*past, *self.screen.display]).rstrip()

    def wait_for(self, text):
        deadline = time.monotonic() + 30
        while text not in (found := self.text):
            assert time.monotonic() < deadline, found
            time.sleep(0.01)
        return found


@contextmanager
def terminal(columns=120, rows=30, kind="xterm-256color"):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (rows, columns))
    found = Terminal(columns, rows)
    reader = threading.Thread(target=found.read, args=[ours], daemon=True)
    reader.start()
    with os.fdopen(theirs, "w", 1, "utf-8") as file, pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "stderr", file)
        patch.setenv("TERM", kind)
        patch.setattr("lightning_cohort.core.console._TICK_SECONDS", 0.02)
        yield found
    reader.join(10)
    os.close(ours)
