"""Load a user's functions by import path, and describe their errors."""

import pkgutil
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import CohortError, first_line, require, suggest

CallableSpec = str | dict[str, Any] | Callable[..., Any]
"""A callable, its import path, or the `class_path` and `init_args` that construct it."""


def load(given: CallableSpec, key: str, built_in: Mapping[str, Any] | None = None) -> Any:
    found: Any = given
    if isinstance(given, str):
        found = _find(given, key, built_in or {})
    elif isinstance(given, Mapping):
        require(
            "class_path" in given and given.keys() <= {"class_path", "init_args"},
            f"{key} has a mapping of {', '.join(given)}. Give `class_path` and `init_args`.",
        )
        make = _find(str(given["class_path"]), key, built_in or {})
        try:
            found = make(**given.get("init_args") or {})
        except Exception as error:
            reason = first_line(error) if isinstance(error, CohortError) else failure(error)
            raise CohortError(f"{key}: {given['class_path']}: {reason}") from None
    is_built_in = type(found) in (built_in or {}).values()
    require(callable(found) or is_built_in, f"{key} has {given!r}, which is no function.")
    return found


def listed(given: Any) -> list[Any]:
    """A setting that takes one item or several, as a list. None is the empty list."""
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple) else [given]


def name_of(function: Any) -> str:
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


def failure(error: BaseException) -> str:
    """Describe an exception from the user's code in one line, with its file and line number."""
    package = Path(__file__).parents[1]
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not Path(f.filename).is_relative_to(package)]
    place = f" ({own[0].filename}, line {own[0].lineno})" if own else ""
    return f"{type(error).__name__}: {first_line(error)}{place}"


def _find(path: str, key: str, built_in: Mapping[str, Any]) -> Any:
    if path in built_in:
        return built_in[path]
    module = path.replace(":", ".").rpartition(".")[0]
    try:
        return pkgutil.resolve_name(path)
    except Exception as error:  # Importing the user's module may raise anything.
        remedy = "Name it as my_file.my_function, with my_file.py in the working directory."
        is_unfound = isinstance(error, ModuleNotFoundError) and path.startswith(str(error.name))
        if isinstance(error, AttributeError) and module in sys.modules:
            remedy = suggest(path[len(module) + 1 :], dir(sys.modules[module]))
        elif module and not is_unfound and not isinstance(error, ValueError):
            remedy = f"Check that `import {module}` works."
        raise CohortError(
            f"{key}: cannot import '{path}' ({type(error).__name__}: {first_line(error)}). {remedy}"
        ) from None
