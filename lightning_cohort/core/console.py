"""Messages and progress bars, on stderr."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lightning_cohort.core.masking import masked_texts
from lightning_cohort.core.progress import Progress

_QUIET_SECONDS = 30.0


def is_rank_zero() -> bool:
    """Whether this process prints. Reads the launcher's variables, and so needs no torch."""
    for variable in ("RANK", "LOCAL_RANK", "SLURM_PROCID"):
        if variable in os.environ:
            return os.environ[variable] == "0"
    return True


def say(message: str) -> None:
    from tqdm.auto import tqdm  # Not at the top, so that `doctor` starts with no package installed

    if is_rank_zero():
        tqdm.write(printable(message), file=sys.stderr)


def printable(message: str) -> str:
    """Mask the values that a recipe took from the environment, unless stderr is a terminal."""
    return message if sys.stderr.isatty() else masked_texts(message)


def warn(message: str) -> None:
    say(f"warning: {message}")


@contextmanager
def working_on(label: str, total: int = 0) -> Iterator[Progress]:
    """Yield the counters of some work, and print them each 30 seconds."""
    progress, ended = Progress(label, total), threading.Event()

    def report() -> None:
        while not ended.wait(_QUIET_SECONDS):
            say(f"  {progress}")

    threading.Thread(target=report, daemon=True).start()
    try:
        yield progress
    finally:
        ended.set()


def format_duration(seconds: float) -> str:
    units = ((24 * 3600, "days"), (3600, "hours"), (60, "minutes"))
    size, name = next((unit for unit in units if seconds >= 2 * unit[0]), (1, "seconds"))
    text = f"{seconds / size:,.0f} {name}"
    return "1 second" if text == "1 seconds" else text
