"""Fingerprint a user's code, so that an edit to it, or another function of its name, is noticed."""

import ast
import dis
import inspect
import re
import sys
import sysconfig
import textwrap
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from lightning_cohort.core.describe import RemembersArguments, is_secret_name
from lightning_cohort.core.hashing import fingerprint

_PACKAGE = __name__.partition(".")[0]
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = (str, bytes, int, float, type(None), re.Pattern)
_MUTATORS = {"append", "appendleft", "add", "update", "setdefault", "extend", "insert", "clear"}


def is_built_in(code: Any) -> bool:
    """Whether a function or class is lightning_cohort's own."""
    return _package_of(code) == _PACKAGE


def fingerprint_code(*given: Any) -> str | None:
    """Of functions, classes or objects. None if none of them has code that is not built in.

    It covers the user's functions and classes that they name, and the constants, closures and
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
        self._state: set[str] = set()
        self.has_code = False

    def read(self, given: Any) -> list[Any]:
        parts: list[Any] = []
        waiting, seen = deque([("", given)]), dict[int, Any]()
        while waiting:
            name, value = waiting.popleft()
            if name in self._state or (isinstance(value, str) and is_secret_name(name)):
                continue
            if isinstance(value, _PLAIN):
                parts.append((name, value.pattern if isinstance(value, re.Pattern) else value))
            elif id(value) not in seen:
                seen[id(value)] = value  # Holding it keeps its id from being reused.
                waiting += self._contents(value)
        return parts

    def _contents(self, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Mapping):
            for key, item in value.items():
                if not (isinstance(key, str) and is_secret_name(key)):
                    yield "", (key, item)
        elif isinstance(value, list | tuple):
            yield from (("", item) for item in value)
        elif isinstance(value, set | frozenset):
            yield "", sorted(repr(item) for item in value if isinstance(item, _PLAIN))
        elif isinstance(value, partial):
            yield "", (value.func, value.args, value.keywords)
        elif isinstance(value, MethodType):
            yield "", (value.__func__, value.__self__)
        elif isinstance(value, property | cached_property):
            yield "", value.fget if isinstance(value, property) else value.func
        elif isinstance(value, FunctionType):
            yield from self._function(value)
        elif isinstance(value, type):
            for cls in filter(self._is_users, value.__mro__):
                self.has_code = True
                yield from _attributes(cls)
        elif isinstance(value, RemembersArguments):  # Its plain arguments are in the recipe.
            args, kwargs = vars(value)["_constructed_with"]
            others = [item for key, item in kwargs.items() if key != "reward_funcs"]
            yield "", (type(value), *_objects_in([*args, *others]))
        elif wrapped := inspect.getattr_static(value, "__wrapped__", None):
            yield "", value.__wrapped__ if inspect.ismemberdescriptor(wrapped) else wrapped
        elif self._is_users(type(value)):
            yield "", type(value)
            yield from _attributes(value)

    def _function(self, function: FunctionType) -> Iterator[tuple[str, Any]]:
        if not self._is_users(function):
            yield "", getattr(function, "__wrapped__", function.__qualname__)
            return
        self.has_code, code = True, function.__code__
        names = [*dict.fromkeys(name for each in _with_nested(code) for name in each.co_names)]
        read = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                read[name] = cell.cell_contents
        tree = _syntax_tree(code)
        yield "", ast.unparse(tree) if tree else [*map(_bytecode, _with_nested(code))]
        if function.__name__ not in ("__init__", "__post_init__"):
            self._state |= _reassigned(code)
            self._state |= _mutated(tree, code) if tree else _maybe_mutated(code, read)
        yield "", (function.__defaults__, function.__kwdefaults__)
        for name, value in read.items():
            if not isinstance(value, ModuleType):
                yield name, value
            elif self._is_users(value):
                yield from ((key, vars(value)[key]) for key in names if key in vars(value))

    def _is_users(self, code: Any) -> bool:
        """An installed package counts only if the given code is a part of it."""
        package = _package_of(code)
        if package == _PACKAGE or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package in self._packages or package == "__main__" or not file.startswith(_LIBRARIES)


def _package_of(code: Any) -> str:
    if isinstance(code, partial):
        return _package_of(code.func)
    name = code.__name__ if isinstance(code, ModuleType) else getattr(code, "__module__", None)
    return str(name).partition(".")[0]


def _attributes(holder: Any) -> Iterator[tuple[str, Any]]:
    """Python's own, such as `__module__`, are left out."""
    for name, value in sorted(getattr(holder, "__dict__", {}).items()):
        if not name.startswith("__") or isinstance(value, FunctionType):
            yield name, value


def _objects_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _objects_in(item)
    elif not isinstance(value, _PLAIN):
        yield value


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _bytecode(code: CodeType) -> list[Any]:
    constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
    # A set's order of items differs between processes.
    constants = [sorted(map(repr, x)) if isinstance(x, frozenset) else x for x in constants]
    return [code.co_code, code.co_names, constants]


def _syntax_tree(code: CodeType) -> ast.AST | None:
    """Source reads alike in every version of Python, which bytecode does not.

    A lambda has no source of its own: two on one line would get the same.
    """
    with suppress(OSError, SyntaxError):
        if code.co_name != "<lambda>":
            return ast.parse(textwrap.dedent(inspect.getsource(code)))
    return None


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    return (step for each in _with_nested(code) for step in dis.get_instructions(each))


def _reassigned(code: CodeType) -> set[str]:
    """The globals, attributes and enclosing variables to which a function assigns."""
    return {
        step.argval
        for step in _instructions(code)
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR")
        or (step.opname == "STORE_DEREF" and step.argval in code.co_freevars)
    }


def _mutated(tree: ast.AST, code: CodeType) -> set[str]:
    """The containers that a function changes in place, other than its local ones."""
    names = set()
    for node in ast.walk(tree):
        is_call = isinstance(node, ast.Attribute) and node.attr in _MUTATORS
        if is_call or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)):
            target = node.value  # type: ignore[attr-defined]
            while isinstance(target, ast.Subscript):
                target = target.value
            if isinstance(target, ast.Attribute):
                names.add(target.attr)
            elif isinstance(target, ast.Name) and target.id not in code.co_varnames:
                names.add(target.id)
    return names


def _maybe_mutated(code: CodeType, read: Mapping[str, Any]) -> set[str]:
    """With no source, all the containers that a function reads, if it changes any."""
    if any(x.opname == "STORE_SUBSCR" or str(x.argval) in _MUTATORS for x in _instructions(code)):
        return {name for name, value in read.items() if isinstance(value, list | dict | set)}
    return set()
