"""Check settings against their annotations with pydantic, and word its errors for a recipe."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache, wraps
from inspect import Parameter
from itertools import chain, repeat
from pathlib import PurePath
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin

from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError, validate_call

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
    "a valid tuple": "a list",
    "a valid": "a",
}
_NEEDS_AN_OBJECT = ("is_instance_of", "is_subclass_of", "callable_type", "enum")


class SettingError(CohortError):
    """A wrong setting. `template` is the message, with a {} for the recipe key of its owner."""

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
        raise not_a_mapping(value, key)
    call = make if isinstance(make, type) else _checked(make)
    try:
        return call(**{str(name): item for name, item in (value or {}).items()})
    except SettingError as error:
        raise CohortError(error.template.replace("{}", key, 1)) from None
    except CohortError as error:
        raise CohortError(error if f"{key}." in str(error) else f"{key}: {error}") from None


def check(kind: Any, value: Any, key: str) -> None:
    """Refuse plain data that does not suit an annotation, without converting it.

    Data that may describe an object, such as a logger, is left to whatever builds that object.
    """
    try:
        is_number = isinstance(value, int | float)  # Or pydantic would take `true` for 1.
        TypeAdapter(tuple[kind], config=_CONFIG).validate_python((value,), strict=is_number)
    except PydanticUserError:  # A user's annotation that pydantic has no check for
        return
    except ValidationError as error:
        faults = error.errors()
        if not any(fault["type"] in _NEEDS_AN_OBJECT for fault in faults):
            raise CohortError(_wrong_value(key, faults)) from None


def check_plain_arguments(init: Callable[..., None], given: Mapping[str, Any], key: str) -> None:
    """For a constructor whose other arguments are objects: check its switches and its bounds."""
    for name, kind in init.__annotations__.items():
        if isinstance(value := given.get(name), str) and (is_bounded(kind) or kind is bool):
            raise CohortError(f"{key}.{name} is the text {value!r}. Remove the quotes.")
        if is_bounded(kind):
            check(kind, value, f"{key}.{name}")


def is_bounded(kind: Any) -> bool:
    """Whether an annotation is of a number with bounds, such as `PositiveInt | None`."""
    return any(
        get_origin(each) is Annotated and get_args(each)[0] in (int, float)
        for each in (kind, *get_args(kind))
    )


def not_a_mapping(value: Any, key: str) -> CohortError:
    return CohortError(f"{key} is {_shown(value, key)}, but must be a mapping of settings.")


def _requirement(message: str) -> str:
    """One of pydantic's messages as a predicate, such as "must be at least 1"."""
    message = message.replace("should", "must", 1).partition(" ")[2]
    message = message.partition(", unable to")[0].partition(", got")[0]
    for theirs, ours in _PLAINER.items():
        message = message.replace(theirs, ours)
    return message.removesuffix(", not 0").removesuffix(" after validation")


@cache
def _checked(function: Callable[..., T]) -> Callable[..., T]:
    call = validate_call(config=_CONFIG)(function)
    parameters = inspect.signature(function).parameters

    @wraps(function)
    def checked(*args: Any, **kwargs: Any) -> T:
        kinds = chain((each.annotation for each in parameters.values()), repeat(Any))
        try:
            return call(*map(_converted, kinds, args), **_converted_arguments(parameters, kwargs))
        except ValidationError as error:
            template = _explain(error, function)
            owner = type(args[0]).__name__ if args else function.__name__
            explained = SettingError(template.replace("{}", owner, 1))
            explained.template = template
            raise explained from None

    return checked


def _converted_arguments(parameters: Mapping[str, Parameter], given: Mapping[str, Any]) -> Any:
    """A null mapping is left out, so that it takes its default."""
    converted = {}
    for name, value in given.items():
        kind = parameters[name].annotation if name in parameters else Any
        if value is not None or not (is_dataclass(kind) or get_origin(kind) is dict):
            converted[name] = _converted(kind, value)
    return converted


def _converted(kind: Any, value: Any) -> Any:
    """The conversions that pydantic does not make: a Path, a null, and OmegaConf's mappings."""
    if isinstance(value, PurePath) and kind in (str, str | None):
        return str(value)
    if value is None and kind in (str, bool):
        return kind()
    if isinstance(value, Mapping) and (section := _section(kind)):
        return _converted_arguments(inspect.signature(section).parameters, value)
    return value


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
    if fault["type"] == "unexpected_positional_argument":
        return "{} was given too many positional arguments. Pass its settings by name."
    if fault["type"].startswith("missing") and not inner:
        return f"{key} is missing."
    place = fault["loc"][: len(path)]
    return _wrong_value(key, [each for each in error.errors() if each["loc"][: len(path)] == place])


def _wrong_value(key: str, faults: Sequence[Any]) -> str:
    """A sentence on one setting. A union has a fault for each of its types, and all are offered."""
    deepest = max(faults, key=lambda fault: len(fault["loc"]))
    if deepest["type"] == "missing":
        return f"{key} is {_shown(deepest['input'], key)}, but needs more items."
    is_item = any(isinstance(part, int) for part in deepest["loc"][1:])
    subject = f"An item of {key}" if is_item else key
    options = [_requirement(x["msg"]) for x in faults if x["input"] is deepest["input"]]
    wanted = " or ".join(dict.fromkeys(options)).replace(" or must be ", " or ")
    return f"{subject} is {_shown(deepest['input'], key)}, but {wanted}."


def _shown(value: Any, key: str) -> str:
    return f"{without_secrets(value, key.rpartition('.')[2])!r:.80}"


def _section(annotation: Any) -> Any:
    """The dataclass of a nested mapping of settings, if the annotation names one."""
    classes = filter(inspect.isclass, (annotation, *get_args(annotation)))
    return next(filter(is_dataclass, classes), None)
