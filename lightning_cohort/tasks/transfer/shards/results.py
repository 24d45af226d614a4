"""One spelling for a result, so that a reply can be compared with what is expected."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

_TOKEN = re.compile(r"(?<![\w.])-?\d{1,30}(?:\.\d{1,30})?(?![^\W_])|[^\W_]+")
_SYNONYMS = {"yes": "true", "no": "false", "null": "none"}
CANDIDATES = ("Ash", "Elm", "Oak", "Yew")


def spelled(value: Any) -> str | None:
    """The numbers and words in order, with a mapping's items by key. Nesting is ignored."""
    return ", ".join(_tokens(value)) or None


def read_result(text: str) -> str | None:
    text = re.sub(r"\\[A-Za-z]+|\\[,; ]", " ", text.replace("\N{MINUS SIGN}", "-")).replace(
        "\\", ""
    )
    text = re.sub(r"\[\s*\]", " none ", text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        if text.strip().startswith("{") and isinstance(
            value := ast.literal_eval(text.strip()), dict
        ):
            return spelled(value)
    return spelled(text)


def read_one(text: str, kind: str) -> str | None:
    """The one name, yes or no, or number among other words. None if there are two."""
    tokens = {*(read_result(re.split(r"=|\\approx|≈", text)[-1]) or "").split(", ")}
    words = {"vote": CANDIDATES, "any": ("true", "false")}.get(kind)
    numbers = {token for token in tokens if re.fullmatch(r"-?[\d.]+", token)}
    found = tokens & {*map(str.lower, words)} if words else numbers
    return found.pop() if len(found) == 1 else None


def _tokens(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = sorted(value.items(), key=lambda item: (len(str(item[0])), str(item[0])))
    if isinstance(value, list | tuple):
        for item in value or [None]:
            yield from _tokens(item)
        return
    text = f"{Decimal(str(value)):f}" if isinstance(value, float) else str(value).lower()
    for token in _TOKEN.findall(text):
        is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", token)
        yield f"{Decimal(token).normalize() + 0:f}" if is_number else _SYNONYMS.get(token, token)
