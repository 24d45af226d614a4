"""Short texts that stand for what a program printed or returned, and how two are compared.

A digest opens with a hash of the output, with its decimals rounded. Two close decimals can round
differently, so an output with decimals also gets a hash of everything but its numbers, and then
the numbers themselves. Spaces separate these parts.
"""

import hashlib
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .values import CONTAINERS, decode, encode

_DECIMAL = re.compile(r"-?\d{1,15}\.\d+|-?\d(?:\.\d+)?[eE](?:-\d{1,3}|\+\d\d)")
_NUMBER = re.compile(rf"{_DECIMAL.pattern}|0|-?[1-9]\d{{0,14}}")
_MAX_CHARACTERS = 4 << 20  # For all of one program's digests, which the trainer keeps in memory


def digest(output: str) -> str:
    """The digest of printed text, in which white space only separates words."""
    words = output.split()
    rounded = [_to_five_places(word) if _DECIMAL.fullmatch(word) else word for word in words]
    parts = [_hash(" ".join(rounded))] if words else []
    if any(map(_DECIMAL.fullmatch, words)):
        parts.append(_hash(" ".join("" if _NUMBER.fullmatch(word) else word for word in words)))
        parts += filter(_NUMBER.fullmatch, words)
    return " ".join(parts)


def value_digest(value: Any, as_json: bool = False) -> str:
    """The digest of a function's result. It is "" for None.

    With `as_json`, a tuple also equals a list, and the key 1 equals the key "1".
    """
    if value is None:
        return ""
    value = decode(encode(list(value) if isinstance(value, Iterator | range) else value))
    numbers: list[float] = []

    def take_out(number: float) -> str:
        if not abs(number) < 1e15:
            return _to_nine_digits(number)
        numbers.append(number)
        return "#"

    parts = [_hash(_canonical(value, as_json, _to_nine_digits))]
    rest = _canonical(value, as_json, take_out)
    if any(isinstance(number, float) for number in numbers):
        parts += [_hash(rest), *(repr(float(number)) for number in numbers)]
    return " ".join(parts)


def bounded(digests: Iterable[str]) -> list[str]:
    """One program's digests. Those that would make them too long keep only their first hash."""
    kept, room = [], _MAX_CHARACTERS
    for text in digests:
        kept.append(text if len(text) <= room else text.partition(" ")[0])
        room -= len(kept[-1])
    return kept


def same_outputs(given: list[str], expected: list[str], are_printed: bool) -> bool:
    """Whether two lists of digests stand for the same outputs, within the tolerance of decimals."""
    return len(given) == len(expected) and all(
        _same(ours.split(" "), theirs.split(" "), are_printed)
        for ours, theirs in zip(given, expected, strict=True)
    )


def _same(given: list[str], expected: list[str], are_printed: bool) -> bool:
    if given[0] == expected[0]:
        return True
    if len(given) < 3 or given[1:2] != expected[1:2]:
        return False
    try:
        pairs = zip(map(float, given[2:]), map(float, expected[2:]), strict=True)
        return all(_is_close(ours, theirs, are_printed) for ours, theirs in pairs)
    except ValueError:  # A function runs in the process that writes its digests.
        return False


def _is_close(given: float, expected: float, is_printed: bool) -> bool:
    """The relative tolerance stops at 0.001, so that a large price cannot be off by a cent."""
    error = abs(given - expected)
    if is_printed and error <= 5e-6:
        return True
    if expected == 0:
        return error < 1e-12
    return error < 1e-3 and math.isclose(given, expected, rel_tol=1e-9)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _to_five_places(word: str) -> str:
    return f"{round(float(word), 5) + 0.0:.5f}".rstrip("0").rstrip(".")


def _to_nine_digits(number: float) -> str:
    if isinstance(number, int):
        return hex(number)
    number = number if number.is_integer() else float(f"{number:.9g}")
    return hex(int(number)) if number.is_integer() else repr(number)


def _canonical(value: Any, as_json: bool, write_number: Callable[[float], str]) -> str:
    """Keys and the items of sets are always rounded, since their text decides the order."""

    def text(item: Any) -> str:
        return _canonical(item, as_json, write_number)

    def key(item: Any) -> str:
        return _canonical(item, as_json, _to_nine_digits)

    if isinstance(value, dict):
        pairs = [(key(str(k) if as_json else k), v) for k, v in value.items()]
        pairs.sort(key=lambda pair: pair[0])
        return f"dict[{','.join(f'{k}:{text(v)}' for k, v in pairs)}]"
    if isinstance(value, set | frozenset):
        return f"set[{','.join(sorted(map(key, value)))}]"
    if isinstance(value, CONTAINERS):
        name = "list" if as_json and isinstance(value, tuple) else type(value).__name__
        return f"{name}[{','.join(map(text, value))}]"
    if hasattr(value, "tolist"):
        return text(value.tolist())
    if isinstance(value, int | float):
        return write_number(value)
    return repr(bytes(value) if isinstance(value, bytearray) else value)
