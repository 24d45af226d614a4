"""Describe Python objects as a recipe would, for config.yaml and the loggers' hyperparameters."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from enum import Enum
from numbers import Integral, Real
from typing import Any, Self

NOT_STORED = "<not stored: "
"""The start of the placeholder for a value that a recipe cannot or must not hold."""
_NO_VARIABLE = re.compile(r"\$\{(?!oc\.env:\w+(,[\w./-]*)?\})")
_TAKE_IMPORT_PATHS = ("reward_funcs", "tools", "environment_factory")
_PLAIN: Any = ((bool, bool), (Integral, int), (Real, float), (str | os.PathLike, str))


class RemembersArguments:
    """Records a method's or task's arguments, even if it never calls `super().__init__`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls.__init__ is object.__init__ and (args or kwargs):
            raise TypeError(f"{cls.__name__}() takes no arguments")
        self = super().__new__(cls)
        vars(self)["_constructed_with"] = args, kwargs
        return self


def describe(value: Any) -> Any:
    """Convert a value to plain data. Parts that YAML cannot hold become `NOT_STORED` marks.

    The result still holds any secrets. Pass it through `masking.masked` before it is stored.
    """
    if isinstance(value, RemembersArguments):
        return {"class_path": _import_path(type(value)), "init_args": _init_args(value)}
    if is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping) and all(type(key) is str for key in value):
        return {key: describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    for kind, plain in _PLAIN:
        if isinstance(value, kind) and not isinstance(value, Enum):
            return plain(value)
    return None if value is None else not_stored(type(value).__name__)


def not_stored(what: str) -> str:
    return f"{NOT_STORED}{what}>"


def for_loggers(value: Any) -> Any:
    """Shorten and escape hyperparameters for OmegaConf, which is slow and fails on "${1}$"."""
    if isinstance(value, dict | list) and len(value) > 100:
        return f"{len(value)} items"
    if isinstance(value, dict):
        return {key: for_loggers(item) for key, item in value.items()}
    return map_text(value, lambda text: _NO_VARIABLE.sub("$ {", text))


def map_text(value: Any, change: Callable[[Any], Any], kind: type = str) -> Any:
    """Apply `change` to every string, or every value of another `kind`, in nested dicts and lists.

    Lightning's `apply_to_collection` is several times slower on a row of data, and would visit
    each byte of an image.
    """
    if isinstance(value, dict):
        return {key: map_text(item, change, kind) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change, kind) for item in value]
    return change(value) if isinstance(value, kind) else value


def _init_args(built: Any) -> dict[str, Any]:
    args, kwargs = vars(built)["_constructed_with"]
    signature = inspect.signature(built.__init__)
    defaults = {name: each.default for name, each in signature.parameters.items()}
    given = {k: v for k, v in defaults.items() if isinstance(v, int | float | str | None)}
    given |= signature.bind_partial(*args).arguments | kwargs
    given = describe(given | {k: _by_path(given[k]) for k in _TAKE_IMPORT_PATHS if k in given})
    for name, value in given.items():
        now = vars(built).get(name, value)
        if type(now) is type(value) and isinstance(now, int | float | str) and now != value:
            given[name] = not_stored(f"it was {value!r} in the constructor, and {now!r} later")
    return given


def _by_path(value: Any) -> Any:
    """A function or class as its import path, if another process would find it there."""
    if isinstance(value, list | tuple):
        return [_by_path(item) for item in value]
    module, name = getattr(value, "__module__", "__main__"), getattr(value, "__qualname__", "")
    is_found = module != "__main__" and getattr(sys.modules.get(module), name, ...) is value
    return f"{module}.{name}" if is_found else value


def _import_path(named: Any) -> str:
    """A class's import path. Ours get their public one, such as lightning_cohort.methods.CoRL."""
    parts = named.__module__.split(".")
    return ".".join([*(parts[:2] if parts[0] == "lightning_cohort" else parts), named.__qualname__])
