"""Describe Python objects as a recipe would, for config.yaml and the loggers' hyperparameters."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from numbers import Integral, Real
from typing import Any, Self

NOT_STORED = "<not stored: "
"""Opens the text that stands for an argument which YAML cannot hold."""
_PLAIN: Any = ((bool, bool), (Integral, int), (Real, float), (str | os.PathLike, str))


class RemembersArguments:
    """The base of methods and tasks. It works even if a subclass never calls `super().__init__`."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        if cls.__init__ is object.__init__ and (args or kwargs):
            raise TypeError(f"{cls.__name__}() takes no arguments")
        self = super().__new__(cls)
        vars(self)["_constructed_with"] = args, kwargs
        return self


def describe(value: Any) -> Any:
    """Plain data, in which a method or a task is its `class_path` and `init_args`."""
    if isinstance(value, RemembersArguments):
        args, kwargs = vars(value)["_constructed_with"]
        signature = inspect.signature(value.__init__)  # type: ignore[misc]
        defaults = {name: each.default for name, each in signature.parameters.items()}
        given = {k: v for k, v in defaults.items() if isinstance(v, int | float | str | None)}
        given |= signature.bind_partial(*args).arguments
        return {"class_path": _import_path(type(value)), "init_args": describe(given | kwargs)}
    if inspect.isclass(value) or inspect.isfunction(value):
        return _import_path(value)
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        return {describe(key): describe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [describe(item) for item in value]
    for kind, plain in _PLAIN:
        if isinstance(value, kind):
            return plain(value)
    return None if value is None else f"{NOT_STORED}{type(value).__name__}>"


def hyperparameters(value: Any) -> Any:
    """Lightning saves them through OmegaConf, which fails on LaTeX such as "${1}/{2}$"."""
    return map_text(describe(value), lambda text: text.replace("${", "$ {"))


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in nested dicts and lists."""
    if isinstance(value, dict):
        return {key: map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _import_path(named: Any) -> str:
    """Our own classes go by their public path, as in lightning_cohort.methods.CoRL."""
    parts = named.__module__.split(".")
    return ".".join([*(parts[:2] if parts[0] == "lightning_cohort" else parts), named.__qualname__])
