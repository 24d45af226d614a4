"""The error that users can act on, and helpers for wording it."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class CohortError(Exception):
    """A fault in the recipe, the data or the run. The command line shows it with no traceback."""

    exit_code = 1
    on_every_rank = False


class OutOfMemory(CohortError):
    """An OOM that names the setting to lower. Unlike torch's, it can be sent to other ranks."""

    doing = ""


class PromptTooLong(CohortError):
    """A prompt and its reply would not fit in the model's context, or in the engine's cache."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CohortError(message)


def suggest(wrong: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them where none is near."""
    names = list(choices)
    near = get_close_matches(wrong, names, n=1)
    return f"Did you mean '{near[0]}'?" if near else f"Choose from: {', '.join(names)}."


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0] if lines else type(error).__name__


@contextmanager
def error_context(place: str) -> Iterator[None]:
    """Put a recipe key or a problem's id in front of any error from the block."""
    try:
        yield
    except CohortError as error:
        kind = PromptTooLong if isinstance(error, PromptTooLong) else CohortError
        raise kind(f"{place}: {error}") from None


@contextmanager
def on_out_of_memory(doing: str, advice: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        traceback.clear_frames(error.__traceback__)  # The frames hold the attempt's tensors.
        failure = OutOfMemory(f"Ran out of memory while {doing}. {advice}")
        failure.doing = doing
        raise failure from None


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "_status_alloc_failed")  # cuBLAS, cuDNN
    return isinstance(error, MemoryError) or any(sign in str(error).lower() for sign in signs)
