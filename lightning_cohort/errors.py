"""The error that users can act on, and helpers for wording it."""

from collections.abc import Iterable
from difflib import get_close_matches


class CohortError(Exception):
    """A fault in the recipe, the data or the run. The command line shows it with no traceback."""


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
