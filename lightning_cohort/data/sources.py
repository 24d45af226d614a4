"""From what a recipe names under `data` to a list of problems."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from lightning_cohort.data.readers import read_rows
from lightning_cohort.errors import CohortError, require, suggest
from lightning_cohort.records import Problem
from lightning_cohort.settings import build
from lightning_cohort.tasks.arithmetic import arithmetic
from lightning_cohort.tasks.rating.game import rating_table
from lightning_cohort.tasks.teams.shards import shards

Source = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Problem]

_GENERATORS: dict[str, Callable[..., list[Problem]]] = {
    "arithmetic": arithmetic,
    "rating_table": rating_table,
    "shards": shards,
}
_QUESTIONS = ("question", "problem", "prompt", "query", "instruction", "input")
_ANSWERS = (
    *("answer", "final_answer", "ground_truth", "expected_answer", "correct_answer", "answerkey"),
    *("gold", "label", "target", "solution"),
)
# Names too vague to be taken for the question, but beside the column that marks a known layout.
_LAYOUTS = {
    "text": ("test_list",),
    "description": ("public_tests", "private_tests", "hidden_information"),
    "parsed_inputs": ("multiple_choice_scores",),
}
_GSM8K_ENDING = re.compile(r"(?:^|\s)####[ \t]*([^\n]+)\Z")


@dataclass
class _Table:
    path: str
    split: str | None = None
    config: str | None = None
    columns: dict[str, str | None] = field(default_factory=dict)
    filter: dict[str, Any] = field(default_factory=dict)
    skip: int = 0
    limit: int | None = None

    def __post_init__(self) -> None:
        for key in ("columns", "filter"):
            require(isinstance(getattr(self, key), Mapping), f"{key} must be a mapping.")
        for key in self.columns:
            known = ("question", "answer")
            require(key in known, f"unknown key columns.{key}. {suggest(key, known)}")
        require(self.limit is None or self.limit >= 1, "limit must be at least 1.")
        require(self.skip >= 0, "skip must not be negative.")


def read_problems(source: Source) -> Sequence[Problem]:
    """Read a file, a folder, a hub id, or a mapping as under `data.train` in a recipe."""
    return read_source(source, "data")


def read_source(source: Source, key: str) -> Sequence[Problem]:
    if isinstance(source, str | os.PathLike):
        source = {"path": os.fspath(source)}
    if not isinstance(source, Mapping):
        require(
            isinstance(source, Sequence)
            and source
            and all(isinstance(item, Problem) for item in source),
            f"{key} must be a path, a mapping, or a list of Problem objects.",
        )
        return [
            replace(p, answer=_text(p.answer, key, "answer"), id=p.id or f"{key}, row {n}")
            for n, p in enumerate(source, 1)
        ]
    if "generator" not in source:
        return _read_table(build(_Table, source, key))
    options = dict(source)
    name = str(options.pop("generator"))
    require(name in _GENERATORS, f"{key}.generator is '{name}'. {suggest(name, _GENERATORS)}")
    return build(_GENERATORS[name], options, key)


def _read_table(table: _Table) -> list[Problem]:
    path = os.fspath(table.path)
    named = table.columns.get("question")
    wanted = {_plain(named)} if named else set(_QUESTIONS)
    found = read_rows(path, table.split, table.config, lambda c: bool(wanted & {*map(_plain, c)}))
    rows = []
    for place, row in found:
        require(isinstance(row, dict), f'{path}, {place} must be like {{"question": "..."}}.')
        rows.append((place, {_plain(name): value for name, value in row.items()}))
    require(rows, f"{path} has no rows.")
    names = list(dict.fromkeys(name for _, row in rows for name in row))
    layouts = [name for name, marks in _LAYOUTS.items() if {*marks} & {*names}]
    question = _column(table, "question", (*_QUESTIONS, *layouts), names)
    require(
        question,
        f"{path} has no question column: it has {', '.join(names)}. Name it with "
        f"{{path: {path}, columns: {{question: ...}}}}.",
    )
    answer = _column(table, "answer", _ANSWERS, names)
    for column, condition in table.filter.items():
        require(
            _plain(column) in names,
            f"{path} has no column '{column}' to filter on. {suggest(column, names)}",
        )
        rows = [(p, row) for p, row in rows if _passes(row.get(_plain(column)), condition)]
        require(rows, f"No row of {path} passes the filter {column}: {condition}.")
    require(len(rows) > table.skip, f"{path} has {len(rows)} rows, and `skip` leaves none.")
    problems = []
    name = "/".join(part for part in (Path(path).name, table.split) if part)
    for place, row in rows[table.skip :][: table.limit]:
        where = f"{path}, {place}"
        text = _text(_only_message(row.pop(question, None)), where, question)
        if text is None:
            raise CohortError(f"{where} has nothing under '{question}'. Fill in or remove the row.")
        if question == "instruction" and "question" not in table.columns:  # Alpaca's layout
            text = f"{text}\n\n{_text(row.pop('input', None), where, 'input') or ''}".strip()
        label = _text(row.pop(answer, None), where, answer)
        if not answer:  # Labels that the recipe drops must not live on as fields.
            row = {column: value for column, value in row.items() if column not in _ANSWERS}
        if label and (ending := _GSM8K_ENDING.search(label)):
            label = ending[1]
        problems.append(Problem(text, label, id=f"{name}, {place}", fields=row))
    return problems


def _plain(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def _column(table: _Table, role: str, usual: Sequence[str], names: list[str]) -> str:
    """The column that plays a role; "" if there is none, or the recipe says null."""
    if role not in table.columns:
        return next((name for name in usual if name in names), "")
    named = table.columns[role]
    if named is None:
        return ""
    require(
        _plain(named) in names, f"{table.path} has no column '{named}'. {suggest(named, names)}"
    )
    return _plain(named)


def _only_message(value: Any) -> Any:
    """A chat of one user message is that message."""
    match value:
        case [{"role": "user", "content": content}]:
            return content
    return value


def _text(value: Any, where: str, column: str) -> str | None:
    require(
        not isinstance(value, list | dict | bytes),
        f"{where} has a {type(value).__name__} under '{column}', where text is needed. Name "
        "another column under `columns`, or convert this one.",
    )
    if value is None or value != value:  # Parquet's missing numbers are NaN.
        return None
    return str(value).replace("\r\n", "\n").strip() or None


def _passes(value: Any, condition: Any) -> bool:
    """A condition is a value, a list of values, a range such as {min: 5}, or {not: condition}."""
    if isinstance(condition, Mapping) and condition.keys() == {"not"}:
        return not _passes(value, condition["not"])
    number = _number(value)
    if isinstance(condition, Mapping):
        bounds = {name: _number(bound) for name, bound in condition.items()}
        require(
            bounds.keys() <= {"min", "max"} and None not in bounds.values(),
            f"A filter's range takes the numbers min and max, not {dict(condition)}.",
        )
        low, high = bounds.get("min"), bounds.get("max")
        if number is None:
            return False
        return (low is None or number >= low) and (high is None or number <= high)
    return any(
        str(value).strip().lower() == str(allowed).lower()
        or (number is not None and number == _number(allowed))
        for allowed in (condition if isinstance(condition, list) else [condition])
    )


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
