"""Run a sweep's commands in the test's own process, since each start of Python takes seconds."""

from contextlib import contextmanager, redirect_stderr, redirect_stdout
from types import SimpleNamespace

import pytest

from lightning_cohort.cli import main


@contextmanager
def sweeps_in_process():
    """Yields the commands, each with its environment."""
    started = []

    def start(arguments, log, environment):
        started.append((arguments, environment))
        with log.open("a") as file, redirect_stdout(file), redirect_stderr(file):
            try:
                code = main(arguments) or 0
            except SystemExit as error:
                code = error.code
        return SimpleNamespace(poll=lambda: code, wait=lambda: code, returncode=code)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lightning_cohort.sweep.worker.start", start)
        patch.setattr("lightning_cohort.sweep.queue._POLL_SECONDS", 0)
        yield started
