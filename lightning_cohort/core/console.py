"""Messages and progress bars, on stderr."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from lightning_cohort.core.masking import masked_texts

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
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that counts tokens: on a progress bar, or in a log with a line each 30 s."""
    from tqdm.auto import tqdm

    interactive = is_rank_zero() and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    done, shown = 0, time.monotonic()
    with tqdm(
        desc=label, total=total, unit="token", leave=False, delay=1, disable=not interactive
    ) as bar:

        def advance(count: int) -> None:
            nonlocal done, shown
            done += count
            bar.update(count)
            if not interactive and time.monotonic() - shown >= _QUIET_SECONDS:
                shown = time.monotonic()
                say(f"  {label}: {done / total:.0%}")

        yield advance


def format_duration(seconds: float) -> str:
    units = ((24 * 3600, "days"), (3600, "hours"), (60, "minutes"))
    size, name = next((unit for unit in units if seconds >= 2 * unit[0]), (1, "seconds"))
    text = f"{seconds / size:,.0f} {name}"
    return "1 second" if text == "1 seconds" else text
