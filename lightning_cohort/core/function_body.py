"""What a function's own code says, reads, imports and changes."""

import ast
import dis
import inspect
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any, NamedTuple

_MUTATORS = {"append", "appendleft", "add", "update", "setdefault", "extend", "insert", "clear"}
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF")


class Step(NamedTuple):
    """`["name"]` or `.get("name")` if it is a key, and otherwise `.name`."""

    is_key: bool
    name: str


class FunctionBody:
    def __init__(self, code: CodeType) -> None:
        self._code, self._tree = code, _syntax_tree(code)
        steps = (step for each in _with_nested(code) for step in dis.get_instructions(each))
        self._steps = [step for step in steps if step.opname not in ("EXTENDED_ARG", "PUSH_NULL")]

    @property
    def text(self) -> str:
        """The normalized source, which is stable across Python versions, or else the bytecode."""
        if self._tree:
            return ast.unparse(self._tree)
        return repr([(step.opname, _argument(step)) for step in self._steps])

    @property
    def names(self) -> set[str]:
        """The names of every global, attribute and import in the function."""
        return {name for each in _with_nested(self._code) for name in each.co_names}

    def variables(self, function: FunctionType) -> dict[str, Any]:
        """The globals and the enclosing functions' variables that the function reads."""
        names = (step.argval for step in self._steps if step.opname in _LOADS[:2])
        found = {name: function.__globals__[name] for name in names if name in function.__globals__}
        for name, cell in zip(self._code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                found[name] = cell.cell_contents
        return found

    def uses(self, variable: str) -> list[tuple[Step, ...]]:
        """For each use of a variable, the attributes and constant keys that follow it."""
        steps = enumerate(self._steps)
        places = (n for n, step in steps if step.opname in _LOADS and step.argval == variable)
        return sorted({tuple(self._path(place + 1)) for place in places})

    def imports(self) -> Iterator[tuple[str, tuple[str, ...], int]]:
        """The module, the names and the level of each `import` in the function."""
        for level, names, step in zip(self._steps, self._steps[1:], self._steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                yield step.argval, names.argval or (), level.argval

    def changed_names(self, variables: Mapping[str, Any]) -> Iterator[str]:
        """The non-local variables and ".attributes" that the function assigns or mutates."""
        for step in self._steps:
            is_enclosing = step.opname == "STORE_DEREF" and step.argval in self._code.co_freevars
            if step.opname == "STORE_GLOBAL" or is_enclosing:
                yield step.argval
            elif step.opname == "STORE_ATTR":
                yield f".{step.argval}"
        if self._tree:
            yield from _mutated(self._tree, variables)
        elif self.names & _MUTATORS or any(x.opname == "STORE_SUBSCR" for x in self._steps):
            # With no source, assume that it mutates every container that it reads.
            yield from (k for k, value in variables.items() if isinstance(value, list | dict | set))

    def _path(self, place: int) -> Iterator[Step]:
        while place + 1 < len(self._steps):
            step, after = self._steps[place : place + 2]
            is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
            if is_attribute and step.argval == "get" and _is_text(after):
                yield Step(True, after.argval)
                return
            if is_attribute:
                yield Step(False, step.argval)
            elif _is_text(step) and (after.opname == "BINARY_SUBSCR" or after.argrepr == "[]"):
                yield Step(True, step.argval)
            else:
                return
            place += 1 if is_attribute else 2


def _is_text(step: dis.Instruction) -> bool:
    return step.opname == "LOAD_CONST" and isinstance(step.argval, str)


def _argument(step: dis.Instruction) -> Any:
    """An instruction's argument, without the addresses and set orders that vary by process."""
    if isinstance(step.argval, frozenset):
        return sorted(map(repr, step.argval))
    return None if isinstance(step.argval, CodeType) else step.argval


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _syntax_tree(code: CodeType) -> ast.AST | None:
    """The function's AST. None for a lambda, since two on one line would get the same source."""
    with suppress(OSError, SyntaxError):
        if code.co_name != "<lambda>":
            return ast.parse(textwrap.dedent(inspect.getsource(code)))
    return None


def _mutated(tree: ast.AST, variables: Mapping[str, Any]) -> Iterator[str]:
    for node in ast.walk(tree):
        if not isinstance(node, ast.Attribute | ast.Subscript):
            continue
        is_store = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        if is_store or (isinstance(node, ast.Attribute) and node.attr in _MUTATORS):
            target = node.value
            while isinstance(target, ast.Subscript):
                target = target.value
            if isinstance(target, ast.Attribute):
                yield f".{target.attr}"
            elif isinstance(target, ast.Name) and target.id in variables:
                yield target.id
