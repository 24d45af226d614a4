"""Build settings objects from the mappings that recipes and Python callers write."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar, cast, get_args, get_origin

from lightning_cohort.core.errors import CohortError, require, suggest

T = TypeVar("T")


def build(cls: Callable[..., T], value: T | Mapping[str, Any] | None, key: str) -> T:
    """Return `value` as a `cls`. An error names the setting under the recipe key `key`."""
    if isinstance(cls, type) and isinstance(value, cls):
        return cast(T, value)
    given = {} if value is None else value
    if not isinstance(given, Mapping):
        raise CohortError(f"{key} must be a mapping of settings, but is {value!r}.")
    parameters = inspect.signature(cls, eval_str=True).parameters
    for name, item in given.items():
        require(name in parameters, f"Unknown key {key}.{name}. {suggest(str(name), parameters)}")
        annotation = parameters[name].annotation
        if get_origin(annotation) is Literal:
            choices = get_args(annotation)
            require(item in choices, f"{key}.{name} is {item!r}. {suggest(str(item), choices)}")
    for name, parameter in parameters.items():
        require(
            name in given or parameter.default is not parameter.empty, f"{key}.{name} is missing."
        )
    try:
        return cls(**given)
    except (CohortError, TypeError) as error:
        for name, item in given.items() if isinstance(error, TypeError) else ():
            is_count = parameters[name].annotation in (int, int | None) and item is not None
            require(
                not is_count or isinstance(item, int),
                f"{key}.{name} is {item!r}. Give a whole number.",
            )
        raise CohortError(f"{key}: {error}") from None
