"""Write docs/reference.md from the signatures and docstrings of the classes that a recipe builds.

Run it as `python -m tools.reference`, or with `make docs`.
"""

import inspect
import json
import re
import sys
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import docstring_parser

from lightning_cohort.data.datamodule import BenchmarkSettings, CohortDataModule
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.data.sources import GENERATORS, find_generator
from lightning_cohort.evaluation.settings import ValidationSettings
from lightning_cohort.methods import Method, VoteMethod
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer_settings import OptimizerSettings
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.recipe.classes import built_in_names, find_class
from lightning_cohort.recipe.sections import TopLevel
from lightning_cohort.rewards import Judge
from lightning_cohort.tasks import Decoding, Task, TeamTask, ToolSettings
from lightning_cohort.training.module import CohortModule
from lightning_cohort.training.rollout import RolloutCallback
from lightning_cohort.training.trainer import CohortTrainer

PAGE = Path(__file__).parents[1] / "docs/reference.md"

_OPENING = """\
# Recipe keys

Every key of a [recipe](recipes.md), with its default and any other allowed values.
`make docs` generates this page from the code's docstrings."""

_SECTIONS = {
    TopLevel: "Top level",
    CohortTrainer: "`trainer`",
    CohortModule: "`model`",
    PolicySettings: "`model.policies.<name>`",
    RolloutCallback: "`model.rollout`",
    LossSettings: "`model.loss`",
    OptimizerSettings: "`model.optimizer`",
    ValidationSettings: "`model.validation`",
    CohortDataModule: "`data`",
    BenchmarkSettings: "`data.benchmarks.<name>`",
    SourceSettings: "Sources",
}
# The keys of these bases stand once, and each subclass links to them.
_BASES = {
    Method: "Method keys",
    VoteMethod: "Voting keys",
    ToolSettings: "Tool keys",
    TeamTask: "Team keys",
}
_METHODS, _TASKS = (
    {find_class(base, name, ""): name for name in sorted(built_in_names(base))}
    for base in (Method, Task)
)
_TITLES: dict[Any, str] = _SECTIONS | _BASES | _METHODS | _TASKS | {Decoding: "Decoding"}


class UndocumentedKeyError(Exception):
    """A recipe key has no entry under `Args:`."""


@dataclass(frozen=True)
class Key:
    """One row of a table. `default` and `meaning` are Markdown."""

    name: str
    default: str
    meaning: str


def render() -> str:
    """The whole page."""
    blocks = [_OPENING]
    for cls, title in _SECTIONS.items():
        keys = [key for key in keys_of(cls) if not _is_served(cls, key)]
        blocks += [f"## {title}", _markdown(_parsed(cls).description or ""), _table(keys)]
    served = [key for key in keys_of(PolicySettings) if _is_served(PolicySettings, key)]
    blocks += ["## Served models", "Further keys of a policy or assistant.", _table(served)]
    blocks += ["## Judge", _summary(Judge), _table(keys_of(Judge))]
    blocks += ["## Methods", "These keys go under `model.method.init_args`."]
    for cls in (Method, VoteMethod, *_METHODS):
        blocks += _class_section(cls)
    blocks += ["## Tasks", "These keys go under `model.task.init_args`."]
    for cls in (ToolSettings, TeamTask, Decoding, *_TASKS):
        blocks += _class_section(cls)
    blocks += ["## Generators", "These keys go beside `generator: NAME` in a source."]
    for name in GENERATORS:
        function = find_generator(name)
        blocks += [f"### {name}", _summary(function), _table(keys_of(function))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def keys_of(owner: Any) -> list[Key]:
    """The keys of a class or function."""
    keys, meanings = [], _meanings(owner)
    for name, parameter in inspect.signature(owner).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        if not meanings.get(name):
            raise UndocumentedKeyError(
                f"{owner.__module__}.{owner.__name__}: describe `{name}` under `Args:` in its "
                "docstring."
            )
        part = next(filter(_is_settings, _kinds(parameter.annotation)), None)
        if part and part not in _TITLES:  # Such as `lora`, whose keys are listed in its place
            keys += [replace(key, name=f"{name}.{key.name}") for key in keys_of(part)]
        elif _TITLES.get(part) != f"`model.{name}`":  # That heading stands for the row.
            link = f" See {_link(_TITLES[part])}." if part else ""
            keys.append(Key(name, _default(owner, parameter), meanings[name] + link))
    return keys


def _class_section(cls: type) -> list[str]:
    """A method's or task's own keys, and links to the bases whose keys it repeats."""
    own, links = keys_of(cls), []
    for base in reversed(cls.__mro__[1:]):
        theirs = keys_of(base) if base in _TITLES else []
        if repeated := [key for key in own if any(_repeats(key, other) for other in theirs)]:
            own = [key for key in own if key not in repeated]
            links.append(_link(_TITLES[base].lower() if base in _BASES else _TITLES[base]))
    also = f"Also takes: {', '.join(links)}." if links else ""
    if cls in _BASES:  # Their summaries are for those who subclass them.
        return [f"### {_TITLES[cls]}", _table(own)]
    return [f"### {_TITLES[cls]}", f"{_summary(cls)} {also}".strip(), _table(own)]


def _repeats(key: Key, inherited: Key) -> bool:
    """A subclass's docstring may repeat only the first sentences of its base's."""
    is_same = (key.name, key.default) == (inherited.name, inherited.default)
    return is_same and inherited.meaning.startswith(key.meaning)


def _is_served(cls: type, key: Key) -> bool:
    return cls is PolicySettings and key.name.partition("_")[0] == "api"


def _is_settings(kind: Any) -> bool:
    return is_dataclass(kind) and inspect.isclass(kind) and not issubclass(kind, Task)


def _kinds(annotation: Any) -> Iterator[Any]:
    """An annotation, and all that are nested in it."""
    yield annotation
    for argument in get_args(annotation):
        yield from _kinds(argument)


def _parsed(owner: Any) -> docstring_parser.Docstring:
    return docstring_parser.parse(owner.__doc__ or "", docstring_parser.DocstringStyle.GOOGLE)


def _meanings(owner: Any) -> dict[str, str]:
    """The `Args:` of a function, or of a class and its constructor. A subclass's entry wins."""
    owners = [owner]
    if inspect.isclass(owner):
        ours = [x for x in owner.__mro__ if not x.__module__.startswith(("lightning.", "torch."))]
        owners = [each for cls in reversed(ours) for each in (cls, vars(cls).get("__init__", cls))]
    entries = (entry for each in owners for entry in _parsed(each).params)
    return {x.arg_name: _markdown(x.description or "") for x in entries if x.args[0] == "param"}


def _summary(owner: Any) -> str:
    """The docstring's first paragraph."""
    return _markdown((_parsed(owner).description or "").partition("\n\n")[0])


def _default(owner: Any, parameter: inspect.Parameter) -> str:
    """The default as a recipe would give it, and then a Literal's other values."""
    value = parameter.default
    for field in fields(owner) if is_dataclass(owner) else ():
        if field.name == parameter.name and field.default_factory is not MISSING:
            value = field.default_factory()
    literals = (kind for kind in _kinds(parameter.annotation) if get_origin(kind) is Literal)
    others = ", ".join(_code(x) for kind in literals for x in get_args(kind) if x != value)
    if value is parameter.empty:
        return f"required: {others}" if others else "required"
    return f"{_code(value)} (or {others})" if others else _code(value)


def _code(value: Any) -> str:
    is_word = isinstance(value, str) and re.fullmatch(r"[a-z]\w*", value)
    return f"`{value if is_word else json.dumps(value)}`"


def _markdown(text: str) -> str:
    """Plain text on one line. Code spans stay, and a page named as docs/x.md becomes a link."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    for n in range(0, len(pieces), 2):
        escaped = re.sub(r"[\\*\[]", r"\\\g<0>", pieces[n]).replace("<", "&lt;")
        pieces[n] = re.sub(r"docs/([\w-]+\.md)(#[\w-]+)?", r"[\1](\1\2)", escaped)
    return "".join(pieces)


def _link(title: str) -> str:
    anchor = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
    return f"[{title}](#{anchor})"


def _table(keys: list[Key]) -> str:
    rows = [(f"`{key.name}`", key.default, key.meaning) for key in keys]
    lines = ["|".join(["", *(cell.replace("|", r"\|") for cell in row), ""]) for row in rows]
    return "\n".join(["|key|default|meaning|", "|-|-|-|", *lines]) if keys else ""


if __name__ == "__main__":
    try:
        PAGE.write_text(render(), encoding="utf-8")
    except UndocumentedKeyError as error:
        sys.exit(str(error))
