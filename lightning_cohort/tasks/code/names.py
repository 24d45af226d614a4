"""Who defines each name that a problem's tests use: the program, or the judge."""

import ast
import builtins
import collections
import sys
import typing

from lightning_cohort.toolkit import CohortError


def share_names(
    tests: ast.Module, setup: ast.Module, reference: list[ast.stmt], entry: str | None
) -> tuple[tuple[str, ...], list[str]]:
    """The names that the program must define, and the judge's source for the remaining ones."""
    unknown = _unknown_names(tests, setup)
    names = (entry,) if entry else _needed_names(tests, reference, unknown)
    has_star = any(alias.name == "*" for alias in (*_aliases(tests), *_aliases(setup)))
    return names, _definitions(tests, [name for name in unknown if name not in names], has_star)


def _unknown_names(tree: ast.Module, setup: ast.Module) -> list[str]:
    """What the tests use outside their messages, and neither they nor their setup define."""
    known = {*dir(builtins), "__file__", "__builtins__"}
    for node in (*ast.walk(tree), *setup.body, *_aliases(setup), *_assigned(setup.body)):
        if isinstance(node, ast.alias):
            known.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            known.add(node.id)
        else:  # A function, a class, a caught exception, a pattern or a parameter binds a name.
            known.add(node.arg if isinstance(node, ast.arg) else getattr(node, "name", ""))
    messages = [n.msg for n in ast.walk(tree) if isinstance(n, ast.Assert) and n.msg]
    unread = {node for message in messages for node in ast.walk(message)}
    used = [n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and n not in unread]
    return [name for name in dict.fromkeys(used) if name not in known]


def _aliases(tree: ast.Module) -> list[ast.alias]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.alias)]


def _assigned(body: list[ast.stmt]) -> list[ast.Name]:
    statements = [node for node in body if isinstance(node, ast.Assign | ast.AnnAssign)]
    names = [n for node in statements for n in ast.walk(node) if isinstance(n, ast.Name)]
    return [name for name in names if isinstance(name.ctx, ast.Store)]


def _needed_names(
    tree: ast.Module, reference: list[ast.stmt], unknown: list[str]
) -> tuple[str, ...]:
    """The functions and classes that the program must define. It can replace no other name."""
    calls = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    called = dict.fromkeys(node.id for node in calls if isinstance(node, ast.Name))
    taken = {*called, *_caught(tree)}
    others = [name for name in unknown if name not in taken]
    if given := {n.name for n in reference if isinstance(n, ast.FunctionDef | ast.ClassDef)}:
        given |= {name.id for name in _assigned(reference)} & {*unknown}
        return tuple(name for name in (*called, *others) if name in given)
    classes = [name for name in others if name[0].isupper() and not name.isupper()]
    classes = [name for name in classes if name not in typing.__all__]
    return (*(name for name in called if name in unknown), *classes)


def _caught(tree: ast.Module) -> set[str]:
    """The names in `except E`, `pytest.raises(E)` and `assertRaises(E)`."""
    kinds: list[ast.AST] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.ExceptHandler) and node.type:
            kinds.append(node.type)
        elif isinstance(node, ast.Call) and "raises" in getattr(node.func, "attr", "").lower():
            kinds += node.args[:1]
    return {
        n.id for kind in kinds for n in getattr(kind, "elts", [kind]) if isinstance(n, ast.Name)
    }


def _definitions(tree: ast.Module, names: list[str], has_star: bool) -> list[str]:
    """The judge's own definitions of names that the tests expect to share with the program."""
    sources, caught = [], _caught(tree)
    for name in names:
        if name in caught:  # An exception of the program's is matched to it by name.
            sources.append(f"class {name}(Exception): pass")
        elif name in sys.stdlib_module_names or name in ("np", "numpy"):
            sources.append(f"import {'numpy' if name == 'np' else name} as {name}")
        elif name in typing.__all__ or name in collections.__all__:
            module = "collections" if name in collections.__all__ else "typing"
            sources.append(f"from {module} import {name}")
        elif not has_star:
            raise CohortError(
                f"its tests use `{name}`, which they do not define, so no program could pass. "
                "Define or import it in the tests. If the program defines it, remove `entry_point`."
            )
    return sources
