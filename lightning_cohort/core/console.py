"""Messages and progress, on stderr."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lightning_cohort.core.masking import masked_texts
from lightning_cohort.core.progress import Progress
from lightning_cohort.core.screens import TerminalScreen, is_terminal

_QUIET_SECONDS = 15.0
_TICK_SECONDS = 0.5
# Control codes but tab and line feed, those that reorder text, and halves of surrogate pairs
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+@")

_under_way: list[Progress] = []
_display = threading.Lock()  # Held by the one block that shows progress
_last_said = time.monotonic()


def is_rank_zero() -> bool:
    """Whether this process prints. Reads the launcher's variables, and so needs no torch."""
    for variable in ("RANK", "LOCAL_RANK", "SLURM_PROCID"):
        if variable in os.environ:
            return os.environ[variable] == "0"
    return True


def say(message: str) -> None:
    from tqdm import tqdm  # Not at the top, so that `doctor` starts with no package installed

    global _last_said
    if is_rank_zero():
        _last_said = time.monotonic()
        with suppress(OSError):  # A log or a terminal that has gone must not end the run.
            try:
                tqdm.write(f"{printable(message)}\n", file=sys.stderr, end="")
            except BrokenPipeError:
                _discard_output()


def _discard_output() -> None:
    """Nobody reads stderr's pipe now, so any later print to it would fail, as would the exit."""
    with Path(os.devnull).open("wb") as nowhere:
        for stream in (sys.stdout, sys.stderr):
            if os.path.sameopenfile(stream.fileno(), sys.stderr.fileno()):
                os.dup2(nowhere.fileno(), stream.fileno())


def printable(message: str) -> str:
    """Mask a recipe's environment values and any URL's password, unless only a terminal gets them.

    W&B keeps a copy of stderr.
    """
    if not is_terminal() or "wandb" in sys.modules:
        message = _URL_PASSWORD.sub(r"\1***@", masked_texts(message))
    return plain_text(message)


def plain_text(text: str) -> str:
    """Spell out the characters that a terminal would act on, as in \\x1b."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def warn(message: str) -> None:
    say(f"warning: {message}")


@contextmanager
def working_on(label: str, total: int = 0) -> Iterator[Progress]:
    """Yield the counters of some work. They are shown here, unless an outer block shows them."""
    _under_way.append(progress := Progress(label, total))
    try:
        with _shown(progress):
            yield progress
    finally:
        _under_way.remove(progress)


def current_work() -> Progress | None:
    """The innermost `working_on` block's counters."""
    return next(iter(_under_way[-1:]), None)


@contextmanager
def showing(show: Callable[[], None] | None) -> Iterator[None]:
    """Call `show` twice a second from a thread, in place of what `working_on` would show.

    With None, no progress is shown. Within another such block, this does nothing.
    """
    if not _display.acquire(blocking=False):
        yield
        return
    ended = threading.Event()

    def repeat() -> None:
        while show and not ended.wait(_TICK_SECONDS):
            show()

    thread = threading.Thread(target=repeat, daemon=True)
    try:
        thread.start()
        yield
    finally:
        ended.set()
        _display.release()
        thread.join()


def say_if_quiet(progress: Progress) -> None:
    """For a log: a line whenever nothing has been printed for a while."""
    if time.monotonic() - _last_said >= _QUIET_SECONDS:
        say(f"  {progress}")


@contextmanager
def _shown(progress: Progress) -> Iterator[None]:
    """Show the work on one line of a terminal, which is erased afterwards, or in a log's lines."""
    if _display.locked() or not is_rank_zero():
        yield
    elif is_terminal():
        screen = TerminalScreen()
        with screen, showing(lambda: screen.draw(printable(str(current_work() or progress)))):
            yield
    else:
        with showing(lambda: say_if_quiet(current_work() or progress)):
            yield


def format_duration(seconds: float) -> str:
    units = ((24 * 3600, "days"), (3600, "hours"), (60, "minutes"))
    size, name = next((unit for unit in units if seconds >= 2 * unit[0]), (1, "seconds"))
    text = f"{seconds / size:,.0f} {name}"
    return "1 second" if text == "1 seconds" else text
