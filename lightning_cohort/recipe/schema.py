"""Read a recipe's values as the arguments of the classes that they describe.

This module follows the nesting of sections, methods and tasks, so it always knows a value's full
key. Within one class, jsonargparse converts the values and builds objects such as loggers.
"""

import inspect
import math
import re
from argparse import ArgumentError
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import MISSING, is_dataclass
from functools import cache, cached_property
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import yaml
from jsonargparse import ArgumentParser, Namespace

from lightning_cohort.core.callables import listed
from lightning_cohort.core.code import is_built_in
from lightning_cohort.core.describe import NOT_STORED, describe, map_text
from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.validation import build, check, is_bounded, not_a_mapping
from lightning_cohort.methods import Method
from lightning_cohort.recipe.classes import class_path, find_class
from lightning_cohort.recipe.layering import Change, parse_text, read_yaml
from lightning_cohort.tasks import Task

_TRL_KEYS = {
    "beta": "model.loss.kl_coef",
    "epsilon": "model.loss.clip_low",
    "epsilon_high": "model.loss.clip_high",
    "num_generations": "the method's group_size",
    "max_completion_length": "model.rollout.max_new_tokens",
    "learning_rate": "model.optimizer.lr",
}
_NO_REASON = re.compile(
    r":$|^Does not validate|^Subtypes|^Expected a <class '(NoneType|list|bool)'"
)
_LOSS_TYPE_HINT = "TRL's dapo, grpo and dr_grpo are values of `normalization`: see docs/trl.md."


class Settings:
    """The typed arguments of one class, under the recipe key `key`.

    `changes` has, for each argument, what the recipe and then each override say about it.
    `parts` are the arguments that have settings of their own: each is a Settings, a dict of them,
    or None. `values` are all the others.
    """

    def __init__(self, cls: type, changes: dict[str, list[Change]], key: str) -> None:
        self.cls, self.key = cls, key
        self.signature = signature = signature_of(cls)
        for name in changes:
            if name not in signature.defaults:
                raise CohortError(f"Unknown key {key}.{name}. {_hint(name, signature)}")
        self.parts: dict[str, Any] = {}
        for name, kind in signature.parts.items():
            default = Change((), describe(signature.defaults[name]))
            own = [default, *changes.get(name, [])]
            if own[-1].is_null and is_dataclass(kind):
                own = [default]
            self.parts[name] = _read_part(kind, own, f"{key}.{name}")
        others = {name: own for name, own in changes.items() if name not in self.parts}
        self.values = _read_values(signature, others, key)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """What the constructor takes. Each object among them is built once."""
        try:
            values = self.signature.parser.instantiate(self.values)
        except (ValueError, ImportError) as error:
            raise _constructor_error(error) from None
        parts = map_text(self.parts, lambda part: part.instance, Settings)
        return {name: values[name] for name in self.signature.values} | parts

    @cached_property
    def instance(self) -> Any:
        return build(self.cls, self.all_arguments(), self.key)

    def all_arguments(self, **changes: Any) -> dict[str, Any]:
        """A missing part is refused only here, since some commands need no method or policies."""
        arguments = self.arguments | changes
        for name in self.parts:
            is_missing = name in self.signature.required and arguments[name] is None
            require(not is_missing, f"{self.key}.{name} is missing.")
        return arguments

    def as_recipe(self, with_nulls: bool) -> dict[str, Any]:
        """Plain data, with every default. A null that turns a default off is always kept."""
        signature = self.signature
        found = {name: describe(self.values[name]) for name in signature.values}
        if objects := [name for name in found if NOT_STORED in str(found[name])]:
            text = signature.parser.dump(self.values, skip_unset=not with_nulls)
            found |= {name: yaml.safe_load(text).get(name) for name in objects}
        found |= map_text(self.parts, lambda part: part.as_recipe(with_nulls), Settings)
        found = {
            name: value
            for name, value in (signature.defaults | found).items()  # In the constructor's order
            if with_nulls or value is not None or signature.defaults[name] is not None
        }
        if not issubclass(self.cls, Method | Task):
            return found
        arguments = {"init_args": found} if self.signature.defaults else {}
        return {"class_path": class_path(self.cls), **arguments}


class Signature:
    """A constructor's parameters, including those that its `**kwargs` pass to a base class."""

    def __init__(self, cls: type) -> None:
        self.cls = cls
        parameters: dict[str, inspect.Parameter] = {}
        self.types: dict[str, Any] = {}
        for init in (vars(base)["__init__"] for base in cls.__mro__ if "__init__" in vars(base)):
            own = inspect.signature(init).parameters
            parameters |= {name: own[name] for name in own if name not in parameters}
            with suppress(NameError):  # An annotation may name a type that only mypy imports.
                self.types = get_type_hints(init, include_extras=True) | self.types
            if not any(each.kind is each.VAR_KEYWORD for each in own.values()):
                break
        kinds = {name: _without_none(self.types.get(name)) for name in parameters}
        self.parts = {name: kind for name, kind in kinds.items() if _is_part(kind)}
        self.parser = ArgumentParser(exit_on_error=False, allow_abbrev=False, add_help=False)
        added = self.parser.add_class_arguments(cls, skip={*self.parts}, fail_untyped=False)
        self.values = [*dict.fromkeys(name.partition(".")[0] for name in added)]
        defaults = self.parser.get_defaults()
        found = {name: defaults.get(name) for name in self.values}
        found |= {name: _default(cls, parameters[name]) for name in self.parts}
        self.defaults = {name: found[name] for name in parameters if name in found} | found
        required = (name for name, each in parameters.items() if each.default is each.empty)
        self.required = [name for name in required if name in found]


signature_of = cache(Signature)


def read_choice(
    base: type, changes: Sequence[Change], key: str, default: Callable[[], type] | None = None
) -> Settings:
    """Read a method or a task. `default` gives its class if no change names one.

    A class's name is short for `{class_path: NAME}`. An override that names another class keeps
    the arguments that both classes take.
    """
    cls: type | None = None
    arguments: list[Change] = []
    for change in changes:
        if change.is_null:
            cls, arguments = None, []
            continue
        if not change.path and isinstance(_as_mapping(change.value), str):
            change = Change(("class_path",), change.value)
        entries = _entries(change, key)
        if named := next((entry for entry in entries if entry.path[0] == "class_path"), None):
            entries.remove(named)
            old, cls = cls, find_class(base, str(named.value), key)
            gone = signature_of(old or cls).defaults.keys() - signature_of(cls).defaults.keys()
            arguments = [each for each in arguments if each.path[0] not in gone]
        for entry in entries:
            if (name := entry.path[0]) not in ("init_args", "dict_kwargs"):
                advice = "Put the class's arguments under init_args."
                require(not named, f"Unknown key {key}.{name}. {advice}")
                arguments.append(entry)
            elif entry.inner().is_null:
                arguments = []
            else:
                arguments += _entries(entry.inner(), f"{key}.init_args")
    if cls is None and default:
        cls = default()
    if cls is None:
        raise CohortError(f"{key}.class_path is missing. Name a {base.__name__} there.")
    return Settings(cls, by_name(arguments, key), key)


def by_name(changes: Iterable[Change], key: str, is_free: bool = False) -> dict[str, list[Change]]:
    """Sort the changes to the mapping `key` by the entry that they change."""
    found: dict[str, list[Change]] = defaultdict(list)
    for change in changes:
        if change.is_null:
            found.clear()
            continue
        for entry in _entries(change, key, is_free):
            found[entry.path[0]].append(entry.inner())
    return dict(found)


def _read_part(kind: Any, changes: list[Change], key: str) -> Any:
    if changes[-1].is_null:
        return None
    if get_origin(kind) is dict:
        # A whole mapping drops the entries that it does not name.
        last_whole = max((n for n, each in enumerate(changes) if not each.path), default=0)
        kept, every = (by_name(each, key, is_free=True) for each in (changes[last_whole:], changes))
        named = [(name, every[name]) for name in kept]
        found = {name: _read_part(get_args(kind)[1], own, f"{key}.{name}") for name, own in named}
        return {name: part for name, part in found.items() if part is not None}
    if issubclass(kind, Method | Task):
        return read_choice(kind, changes, key)
    return Settings(kind, by_name(changes, key), key)


def _read_values(signature: Signature, changes: dict[str, list[Change]], key: str) -> Namespace:
    values: dict[str, Any] = {}
    edits: dict[str, list[Change]] = {}
    for name, own in changes.items():
        for change in own:
            is_object = "class_path" in str(values.get(name))
            if change.appends and not change.path and name not in edits:
                earlier = values.get(name, signature.defaults[name])
                values[name] = _as_list(earlier) + _as_list(change.value)
            elif change.path or change.appends or (is_object and isinstance(change.value, str)):
                edits.setdefault(name, []).append(change)
            else:
                values[name] = None if change.is_null else change.value
                edits.pop(name, None)
    for name in signature.values:
        is_missing = name in signature.required and signature.defaults[name] is None
        require(name in changes or not is_missing, f"{key}.{name} is missing.")
    for name, value in values.items():
        is_number = is_bounded(signature.types.get(name))
        if is_number and value == ".inf":  # pydantic cannot read YAML's spelling.
            values[name] = math.inf
        # jsonargparse would let pydantic take true for 1, and 1.0 for a count.
        if isinstance(value, bool) or (is_number and isinstance(value, float)):
            _check(signature, name, value, key)
    # jsonargparse changes a part of an object, such as a logger, only by a flag.
    flags = [Change((), values[name]).as_flag(name) for name in edits if name in values]
    flags += [change.as_flag(name) for name, own in edits.items() for change in own]
    whole = {k: value for k, value in values.items() if k not in edits or k in signature.required}
    try:
        parsed = signature.parser.parse_object(whole)
        if flags:
            parsed = signature.parser.parse_args(flags, parsed)
    except ArgumentError as error:
        for name, value in whole.items():
            _check(signature, name, value, key)
            if _without_none(signature.types.get(name)) is bool and isinstance(value, str):
                is_switch = isinstance(parse_text(value), bool | None)
                require(is_switch, f"{key}.{name} must be true or false, and not {value}.")
        raise _object_error(str(error), key) from None
    for name in whole:  # jsonargparse takes any null, and misses the bounds of a quoted annotation.
        if isinstance(parsed[name], int | float | None):
            _check(signature, name, parsed[name], key)
    return parsed


def _check(signature: Signature, name: str, value: Any, key: str) -> None:
    """Raise pydantic's verdict on a value, which is clearer than jsonargparse's."""
    kind = signature.types.get(name, Any)
    if isinstance(value, str):
        with suppress(CohortError):
            return check(kind, value, name)
        value = parse_text(value)
    # A method or a task judges a null itself. Elsewhere a null text is empty, and a switch off.
    takes_null = signature.defaults[name] is None or kind in (str, bool)
    if value is None and (takes_null or issubclass(signature.cls, Method | Task)):
        return None
    try:
        return check(kind, value, f"{key}.{name}".lstrip("."))
    except CohortError as error:
        raise CohortError(f"{error} {_LOSS_TYPE_HINT}" if name == "loss_type" else error) from None


def _object_error(message: str, key: str) -> CohortError:
    """Shorten jsonargparse's error on a logger or the like, which lists each type that it tried."""
    names = dict.fromkeys(re.findall(r'Parser key "(\w+)"', message))
    lines = [line.strip(" -") for line in message.splitlines()]
    reason = next((line for line in lines if not _NO_REASON.search(line)), lines[-1])
    return CohortError(f"{'.'.join([key, *names])}: {reason}")


def _hint(unknown: str, signature: Signature) -> str:
    if unknown in _TRL_KEYS:
        return f"TRL's {unknown} is {_TRL_KEYS[unknown]} here. docs/trl.md lists the others."
    if not signature.defaults:
        return "The class's constructor names no arguments."
    hint = suggest(unknown, signature.defaults)
    return hint if len(hint) < 200 else "docs/reference.md lists every key."


def _entries(change: Change, key: str, is_free: bool = False) -> list[Change]:
    """Turn a change that gives a whole mapping into one change for each entry.

    With `is_free` the user chooses the names, so a dot or a + in one means nothing.
    """
    if change.path:
        return [change]
    mapping = _as_mapping(change.value)
    if not isinstance(mapping, dict):
        raise not_a_mapping(mapping, key)
    if is_free:
        return [Change((str(name),), value) for name, value in mapping.items()]
    return [Change.of(str(name).split("."), value) for name, value in mapping.items()]


def _as_mapping(value: Any) -> Any:
    """Where a mapping belongs, a text is YAML or the name of a YAML file."""
    if not isinstance(value, str):
        return value
    if value.endswith((".yaml", ".yml", ".json")):
        return read_yaml(Path(value).expanduser())
    return parse_text(value)


def _as_list(value: Any) -> list[Any]:
    """A text is one item, unless it is a list, a mapping or a null in YAML's inline form."""
    if isinstance(value, str) and re.match(r"\[|\{.*:|null$", value, re.DOTALL):
        value = parse_text(value)
    return listed(value)


def _is_part(kind: Any) -> bool:
    kind = _without_none(kind)
    if get_origin(kind) is dict:
        return any(map(_is_part, get_args(kind)[1:]))
    if not inspect.isclass(kind):
        return False
    # A user's own dataclass may hold any objects, so jsonargparse reads it.
    return issubclass(kind, Method | Task) or (is_dataclass(kind) and is_built_in(kind))


def _without_none(kind: Any) -> Any:
    others = [each for each in get_args(kind) if each is not NoneType]
    return others[0] if get_origin(kind) in (Union, UnionType) and len(others) == 1 else kind


def _default(cls: type, parameter: inspect.Parameter) -> Any:
    field = getattr(cls, "__dataclass_fields__", {}).get(parameter.name)
    if field and field.default_factory is not MISSING:
        return field.default_factory()
    return None if parameter.default is parameter.empty else parameter.default


def _constructor_error(error: BaseException) -> BaseException:
    """Find the error that a user can act on, which jsonargparse may have wrapped."""
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, CohortError | ImportError):
        cause = cause.__cause__
    if isinstance(cause, ImportError):
        return CohortError(
            "A logger, callback or other class of the recipe needs a package that is not "
            f"installed. {' '.join(str(cause).split())}"
        )
    return cause or error
