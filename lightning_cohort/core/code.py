"""Fingerprint a user's code, so that an edit to it, or another function of its name, is noticed."""

import inspect
import os
import re
import sys
import sysconfig
from argparse import Namespace
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import date
from enum import Enum
from functools import cached_property, partial
from importlib.util import find_spec
from numbers import Number
from pathlib import PurePath
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

from lightning_cohort.core.describe import RemembersArguments
from lightning_cohort.core.function_body import FunctionBody, Step
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.secrets import is_secret_name

_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (str, bytes, Number, type(None), PurePath, Enum, date, range)
_MOST_VALUES = 100_000

Contents = Iterator[tuple[str, Any]]
"""(name, value) pairs. The name is that of a variable, or ".attribute", or "" if there is none."""


def is_built_in(code: Any) -> bool:
    """Whether a function or class is lightning_cohort's own."""
    return _package_of(code) == _PACKAGE


def fingerprint_code(*given: Any) -> str | None:
    """Hash functions, classes or objects. Return None if all of their code is built in.

    The hash covers the user's functions and classes that they name, and the constants, closures and
    attributes that they read. It leaves out comments, layout, libraries, secrets, and state: any
    variable that the code itself changes, such as a cache or a count of calls.
    """
    reader = _Reader({_package_of(each) for each in given})
    reader.read(given)  # This first reading finds which variables are state.
    parts = reader.read(given)
    return fingerprint(parts) if reader.has_code else None


class _Reader:
    def __init__(self, packages: set[str]) -> None:
        self._packages = packages
        self._changed: dict[str, set[str]] = {}  # Function's name -> variables that it changes
        self._constructors = {"__init__", "__post_init__"}
        self._settings: set[str] = set()  # Attributes named after a constructor's arguments
        self.has_code = False

    def read(self, given: Any) -> list[Any]:
        changed = (names for k, names in self._changed.items() if k not in self._constructors)
        state = set[str]().union(*changed) - self._settings
        parts: list[Any] = []
        waiting, seen = deque([("", given)]), dict[int, Any]()
        while waiting:
            name, value = waiting.popleft()
            if name in state or (isinstance(value, str) and is_secret_name(name.lstrip("."))):
                continue
            if len(seen) > _MOST_VALUES and isinstance(value, Mapping | list):
                continue  # Data may be endless. The code beside it is still read.
            with suppress(Exception):  # A user's object may raise anything as it is read.
                if isinstance(value, _PLAIN):
                    parts.append((name, repr(value)))
                elif id(value) not in seen:
                    seen[id(value)] = value  # Holding it keeps its id from being reused.
                    waiting += self._contents(value)
                elif callable(value):
                    parts.append((name, getattr(value, "__qualname__", "")))
        return parts

    def _contents(self, value: Any) -> Contents:
        if isinstance(value, FunctionType) and self._is_users(_package_of(value)):
            yield from self._function(value)
        elif isinstance(value, type):
            yield "", value.__qualname__
            for cls in (cls for cls in value.__mro__ if self._is_users(_package_of(cls))):
                self.has_code = True
                yield from _attributes(cls)
        elif isinstance(value, RemembersArguments):  # The recipe has its plain arguments.
            args, kwargs = vars(value)["_constructed_with"]
            others = [item for key, item in kwargs.items() if key != "reward_funcs"]
            yield "", (type(value), *_objects_in([*args, *others]))
        elif isinstance(value, ModuleType):
            if self._is_users(_package_of(value)):
                yield from _attributes(value)
            else:
                yield "", value.__name__
        elif parts := _parts_of_callable(value):
            yield "", parts
        else:
            is_users = self._is_users(_package_of(type(value)))
            yield "", type(value)
            yield "", getattr(value, "__name__", "") if callable(value) else ""
            yield from _data(value, is_users)

    def _function(self, function: FunctionType) -> Contents:
        self.has_code, body = True, FunctionBody(function.__code__)
        variables = body.variables(function)
        self._changed.setdefault(function.__name__, set()).update(body.changed_names(variables))
        if function.__name__ == "__init__":
            self._constructors |= {*function.__code__.co_names} - {"__call__"}
            self._settings |= {f".{name}" for name in inspect.signature(function).parameters}
        yield "", (body.text, function.__defaults__, function.__kwdefaults__)
        for name, value in variables.items():
            for path in body.uses(name):
                yield from ((name, part) for part in self._follow(value, path))
        for name, members, level in body.imports():
            if level or self._is_users(name.partition(".")[0]):
                with suppress(Exception, SystemExit):  # The function reports it when it runs.
                    module = __import__(name, function.__globals__, None, members, level)
                    yield from _named_members(module, body.names)

    def _follow(self, value: Any, path: tuple[Step, ...]) -> Iterator[Any]:
        """Yield only the part of a value that the code reads, such as `args.scale` of `args`."""
        for is_key, name in path:
            if is_secret_name(name):
                return
            if isinstance(value, ModuleType) and not self._is_users(_package_of(value)):
                break
            if not is_key and any(f".{name}" in names for names in self._changed.values()):
                break
            is_computed = isinstance(getattr(type(value), name, None), property | cached_property)
            if is_computed and not is_key:  # Reading it would run the user's code.
                break
            try:
                if is_key and name not in value:
                    return
                value = value[name] if is_key else getattr(value, name)
            except Exception:  # The key or attribute does not exist yet.
                return
        yield value

    def _is_users(self, package: str) -> bool:
        """Whether a package is the user's. An installed one is only if it holds the given code."""
        if package == _PACKAGE or package in sys.stdlib_module_names:
            return False
        if package in self._packages or package == "__main__":
            return True
        if package in sys.modules:
            file = getattr(sys.modules[package], "__file__", None)
        else:
            file = (spec := find_spec(package)) and spec.origin
        return not (file or "").startswith(_LIBRARIES)


def _package_of(code: Any) -> str:
    if isinstance(code, partial):
        return _package_of(code.func)
    name = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", None)
    return str(name).partition(".")[0]


def _parts_of_callable(value: Any) -> tuple[Any, ...]:
    """What a wrapper, a method or a library's function is made of. Empty for anything else."""
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, property | cached_property):
        return (value.fget if isinstance(value, property) else value.func,)
    if inspect.ismethod(value):
        return value.__func__, value.__self__
    if inspect.getattr_static(value, "__wrapped__", None):
        return (value.__wrapped__,)
    if inspect.isroutine(value):
        return value.__qualname__, getattr(value, "__self__", None)
    return ()


def _data(value: Any, is_users: bool) -> Contents:
    """What a value holds. A library's object, such as a client, is known only by its class."""
    if isinstance(value, Mapping) and value is not os.environ:
        for key in sorted(value, key=_order):
            if not (isinstance(key, str) and is_secret_name(key)):
                yield "", (key, value[key])
    elif isinstance(value, list | tuple | deque):
        yield from (("", item) for item in (len(value), *value))
    elif isinstance(value, set | frozenset):
        yield "", sorted(value, key=_order)
    elif isinstance(value, re.Pattern):
        yield "", (value.pattern, value.flags)
    elif is_dataclass(value):
        yield from ((f".{field.name}", getattr(value, field.name)) for field in fields(value))
    elif hasattr(type(value), "tolist") and hasattr(value, "shape"):
        is_small = len(value.reshape(-1)) <= _MOST_VALUES
        yield "", repr(value.tolist() if is_small else value.shape)
    if is_users or isinstance(value, Namespace | SimpleNamespace):
        yield from _attributes(value)


def _order(item: Any) -> str:
    """A sort key that is the same in every process, unlike a set's own order."""
    if isinstance(item, frozenset):
        return repr(sorted(map(_order, item)))
    if isinstance(item, tuple):
        return repr([*map(_order, item)])
    return repr(item) if isinstance(item, _PLAIN) else getattr(item, "__qualname__", "")


def _named_members(module: ModuleType, names: Collection[str]) -> Contents:
    """The members of a module and its submodules that a function names."""
    for name in sorted(vars(module).keys() & names):
        value = vars(module)[name]
        if isinstance(value, ModuleType) and value.__name__ == f"{module.__name__}.{name}":
            yield from _named_members(value, names)
        else:
            yield name, value


def _attributes(holder: Any) -> Contents:
    """An object's attributes, without dunder values such as `__module__`."""
    dot = "" if isinstance(holder, ModuleType) else "."
    slots = [name for name in getattr(type(holder), "__slots__", ()) if hasattr(holder, name)]
    found = {name: getattr(holder, name) for name in slots} | dict(getattr(holder, "__dict__", {}))
    for name, value in sorted(found.items()):
        if not name.startswith("__") or isinstance(value, FunctionType):
            yield dot + name, value


def _objects_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from _objects_in(item)
    elif not isinstance(value, _PLAIN):
        yield value
