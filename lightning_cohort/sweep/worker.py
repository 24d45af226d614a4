"""Run one job's commands, each in a process of its own, which gives back all its memory."""

import ctypes
import signal
import subprocess
import sys
from pathlib import Path

from lightning_cohort.core.errors import CohortError

_PR_SET_PDEATHSIG = 1


def start(arguments: list[str], log: Path, environment: dict[str, str] | None) -> subprocess.Popen:
    with log.open("ab") as file:
        file.write(f"$ lightning-cohort {' '.join(arguments)}\n".encode())
        file.flush()
        return subprocess.Popen(
            [sys.executable, "-u", "-m", "lightning_cohort", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            env=environment,
            start_new_session=True,  # So that Ctrl-C reaches it once, from us
            preexec_fn=_end_with_parent if sys.platform == "linux" else None,
        )


def _end_with_parent() -> None:
    """If the sweep is killed, a run saves its step and frees its folder and its GPU."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)


def run_stages(
    stages: list[tuple[list[str], Path]], log: Path, environment: dict[str, str] | None = None
) -> None:
    """Run each command in turn, unless the file that marks it done exists."""
    for arguments, mark in stages:
        if not mark.exists():
            if start(arguments, log, environment).wait():
                raise CohortError(f"{arguments[0]} failed. See {log}.")
            mark.touch()
