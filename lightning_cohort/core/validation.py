"""Check settings against their annotations with pydantic, and word its errors for a recipe."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from functools import cache, wraps
from pathlib import PurePath
from typing import Any, TypeVar, cast, get_args

from pydantic import ConfigDict, ValidationError, validate_call

from lightning_cohort.core.errors import CohortError, suggest
from lightning_cohort.core.secrets import without_secrets

T = TypeVar("T")
Class = TypeVar("Class", bound=type)

_CONFIG = ConfigDict(extra="forbid", arbitrary_types_allowed=True, defer_build=True)
_PLAINER = {
    "greater than or equal to": "at least",
    "less than or equal to": "at most",
    "greater than": "above",
    "less than": "below",
    "a valid integer": "a whole number",
    "a valid string": "text",
    "a valid boolean": "true or false",
    "a valid dictionary": "a mapping",
    "a valid": "a",
}


class SettingError(CohortError):
    """`template` has a {} for the key of the object that holds the setting."""

    template = ""


def validated(cls: Class) -> Class:
    """Check a constructor's arguments against their annotations, with pydantic's bounds.

    Example:
        @validated
        class Tutoring(Method):
            def __init__(self, tries: pydantic.PositiveInt = 4): ...
    """
    cls.__init__ = _checked(cls.__init__)  # type: ignore[misc]
    return cls


def build(make: Callable[..., T], value: T | Mapping[str, Any] | None, key: str) -> T:
    """Call a `validated` class, or a function, with the mapping under the recipe key `key`."""
    if isinstance(make, type) and isinstance(value, make):
        return cast(T, value)
    if not isinstance(value, Mapping | None):
        raise CohortError(f"{key} must be a mapping of settings, but is {value!r}.")
    call = make if isinstance(make, type) else _checked(make)
    try:
        return call(**{str(name): item for name, item in (value or {}).items()})
    except SettingError as error:
        raise CohortError(error.template.replace("{}", key, 1)) from None
    except CohortError as error:
        raise CohortError(f"{key}: {error}") from None


def plain_requirement(message: str) -> str:
    """One of pydantic's messages as a predicate, such as "must be at least 1"."""
    message = message.replace("should", "must", 1).partition(" ")[2]
    message = message.partition(", unable to")[0].partition(", got")[0]
    for theirs, ours in _PLAINER.items():
        message = message.replace(theirs, ours)
    return message.removesuffix(", not 0").removesuffix(" after validation")


@cache
def _checked(function: Callable[..., T]) -> Callable[..., T]:
    call = validate_call(config=_CONFIG)(function)
    texts = {name for name, kind in function.__annotations__.items() if kind in (str, str | None)}

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> T:
        paths = {k: str(v) for k, v in kwargs.items() if k in texts and isinstance(v, PurePath)}
        try:
            return call(*args, **kwargs | paths)
        except ValidationError as error:
            template = _explain(error, function)
            owner = type(args[0]).__name__ if args else function.__name__
            explained = SettingError(template.replace("{}", owner, 1))
            explained.template = template
            raise explained from None

    return checked


def _explain(error: ValidationError, function: Callable[..., Any]) -> str:
    """A sentence on one fault. A misspelt key comes first, since it may explain a missing one."""
    fault = min(error.errors(), key=lambda each: "unexpected" not in each["type"])
    parameters = inspect.signature(function).parameters
    name, *inner = fault["loc"]
    if isinstance(name, int):
        name = [*parameters][min(name, len(parameters) - 1)]
    path = [name]
    while inner and (section := _section(parameters[path[-1]].annotation)):
        parameters = inspect.signature(section).parameters
        path.append(str(inner.pop(0)))
    key = ".".join(["{}", *path])
    if fault["type"] == "unexpected_keyword_argument":
        return f"Unknown key {key}. {suggest(path[-1], [x for x in parameters if x != 'self'])}"
    if fault["type"].startswith("missing"):
        return f"{key} is missing."
    subject = f"An item of {key}" if any(isinstance(part, int) for part in inner) else key
    value = without_secrets(fault["input"], path[-1])
    return f"{subject} is {value!r:.80}, but {plain_requirement(fault['msg'])}."


def _section(annotation: Any) -> Any:
    """The dataclass of a nested mapping of settings, if the annotation names one."""
    return next(filter(is_dataclass, (annotation, *get_args(annotation))), None)
