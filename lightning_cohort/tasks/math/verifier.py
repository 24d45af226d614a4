"""Ask math-verify, in a child process, whether answers match.

math-verify's own time limit is a signal, which works only on the main thread and cannot stop a
long computation in C. A process can always be ended.
"""

import json
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from lightning_cohort.toolkit import CohortError


class Verifier:
    def __init__(self, time_limit: float) -> None:
        self._time_limit = time_limit
        self._lock = threading.Lock()
        self._worker: subprocess.Popen[str] | None = None
        # Failures are cached too, so an answer that times out does so only once.
        self._remembered = lru_cache(maxsize=1 << 16)(self._ask)

    def __reduce__(self) -> tuple[type, tuple[float]]:
        return Verifier, (self._time_limit,)

    def can_evaluate(self, answer: str) -> bool:
        """False if working out its value takes too long, as for a tower of exponents."""
        return self._verdict("evaluate", answer)

    def is_rational(self, answer: str) -> bool:
        return self._verdict("is_rational", answer)

    def matches(self, answer: str, label: str) -> bool:
        return self._verdict("matches", answer, label)

    def is_near(self, answer: str, label: str, tolerance: float) -> bool:
        """Whether both are numbers, which differ by at most that share of the label."""
        return self._verdict("is_near", answer, label, str(tolerance))

    def _verdict(self, *texts: str) -> bool:
        with self._lock:
            return self._remembered(*texts)

    def _ask(self, *texts: str) -> bool:
        if self._worker is None or self._worker.poll() is not None:
            self._worker = self._start()
        assert self._worker.stdin and self._worker.stdout
        line = ""
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(texts), file=self._worker.stdin, flush=True)
                line = self._worker.stdout.readline()
        finally:
            if not line:  # Also after Ctrl-C: a late verdict must not answer the next question.
                self._stop()
        return line.strip() == "true"

    def _start(self) -> subprocess.Popen[str]:
        script = Path(__file__).with_name("worker.py")
        # -P keeps this folder off the child's import path.
        command = [sys.executable, "-P", str(script), str(self._time_limit)]
        worker = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self._stop = weakref.finalize(self, _end, worker)
        assert worker.stdout
        if worker.stdout.readline().strip() != "ready":
            self._stop()
            raise CohortError(
                f"The math verifier did not start. To see why, run: {' '.join(command)}"
            )
        return worker


def _end(worker: subprocess.Popen[str]) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()
