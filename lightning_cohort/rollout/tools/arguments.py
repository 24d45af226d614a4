"""Give a call's arguments the types of the tool's hints, or say which one does not fit."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from lightning_cohort.policies.call_formats import UnquotedCall, read_value
from lightning_cohort.records import ToolCall

_JSON_NAMES = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    NoneType: "null",
    list: "array",
    tuple: "array",
    dict: "object",
}


class _Misfit(Exception):
    pass


def parameter_hints(tool: Callable[..., Any]) -> dict[str, Any]:
    """Each parameter's type hint. A default of None makes it optional."""
    hints = get_type_hints(tool)
    return {
        name: hints[name] | None if parameter.default is None else hints[name]
        for name, parameter in inspect.signature(tool).parameters.items()
        if name in hints
    }


def typed_arguments(call: ToolCall, hints: Mapping[str, Any]) -> dict[str, Any]:
    convert = _from_unquoted if isinstance(call, UnquotedCall) else _convert
    typed = {}
    for name, value in call.arguments.items():
        if name not in hints:
            known = ", ".join(hints) or "none"
            raise TypeError(f"there is no argument '{name}'. The arguments are: {known}")
        try:
            typed[name] = convert(value, hints[name])
        except _Misfit:
            raise TypeError(f"'{name}' must be of the type {_describe(hints[name])}") from None
    return typed


def _from_unquoted(text: str, hint: Any) -> Any:
    """Convert an argument written with no quotes. `None` is a null if the hint allows one."""
    with suppress(ValueError, _Misfit):
        value = read_value(text)
        loses_digits = type(value) in (int, float) and str(value) != text.strip()  # Such as 3.10
        if not (isinstance(value, str) or loses_digits):
            return _fit(value, hint, reads_text=False)
    return _convert(text, hint)


def _convert(value: Any, hint: Any) -> Any:
    """Fit a value to a hint. Text, such as a quoted number, is parsed only if it does not fit."""
    try:
        return _fit(value, hint, reads_text=False)
    except _Misfit:
        return _fit(value, hint, reads_text=True)


def _fit(value: Any, hint: Any, reads_text: bool) -> Any:
    options = sorted(_options(hint), key=lambda option: option is not type(value))
    for option in options:
        with suppress(_Misfit):
            return _fit_option(value, option, reads_text)
    if reads_text and isinstance(value, str):
        with suppress(ValueError):
            return _fit(read_value(value), hint, reads_text)
    raise _Misfit


def _fit_option(value: Any, hint: Any, reads_text: bool) -> Any:
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if choices := _choices(hint):
        for written, choice in choices:
            if written == value and isinstance(written, bool) == isinstance(value, bool):
                return choice
    elif kind is list and isinstance(value, list):
        return [_fit(item, inner[0] if inner else Any, reads_text) for item in value]
    elif kind is tuple and isinstance(value, list) and len(inner) in (0, len(value)):
        pairs = zip(value, inner or [Any] * len(value), strict=True)
        return tuple(_fit(item, own, reads_text) for item, own in pairs)
    elif kind is dict and isinstance(value, dict):
        keys, items = inner or (Any, Any)
        return {_convert(k, keys): _fit(item, items, reads_text) for k, item in value.items()}
    elif kind is int and type(value) is float and value.is_integer():
        return int(value)
    elif kind is float and type(value) is int and abs(value) <= sys.float_info.max:
        return float(value)
    elif kind is type(value) or kind not in _JSON_NAMES:
        return value
    raise _Misfit


def _options(hint: Any) -> tuple[Any, ...]:
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def _choices(hint: Any) -> list[tuple[Any, Any]]:
    """For a `Literal` or an `Enum`: how each choice is written, and what the tool gets."""
    if isinstance(hint, type) and issubclass(hint, Enum):
        return [(member.value, member) for member in hint]
    return [(value, value) for value in get_args(hint)] if get_origin(hint) is Literal else []


def _describe(hint: Any) -> str:
    def one(option: Any) -> str:
        if choices := _choices(option):
            return " or ".join(repr(written) for written, _ in choices)
        name = _JSON_NAMES.get(get_origin(option) or option, "any")
        inner = ", ".join(map(_describe, get_args(option)))
        return f"{name}[{inner}]" if inner else name

    return " or ".join(map(one, _options(hint)))
