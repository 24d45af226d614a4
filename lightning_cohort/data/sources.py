"""From what a recipe names under `data` to a list of problems."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import CohortError, error_context, require, suggest
from lightning_cohort.core.settings import build
from lightning_cohort.data.cells import as_images, as_text
from lightning_cohort.data.columns import Columns, header_score
from lightning_cohort.data.filters import passes
from lightning_cohort.data.readers import read_rows
from lightning_cohort.data.row_warnings import RowWarnings
from lightning_cohort.data.settings import Table
from lightning_cohort.data.spool import Spool, list_or_spool
from lightning_cohort.data.stored import stored_problems
from lightning_cohort.data.text_files import Rows
from lightning_cohort.records import Problem, plain_name
from lightning_cohort.tasks.arithmetic import arithmetic
from lightning_cohort.tasks.rating.generator import rating_table
from lightning_cohort.tasks.shapes import shapes
from lightning_cohort.tasks.teams.shards import shards
from lightning_cohort.tasks.teams.split_qa import is_fit_to_split

Source = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Problem]


def _split_qa(source: Any, bridge: int = 63, comparison: int = 7) -> list[Problem]:
    """The first HotpotQA questions of each type that suit SplitQA."""
    require(min(bridge, comparison) >= 0 < bridge + comparison, "ask for 1 question or more.")
    wanted, chosen = Counter(bridge=bridge, comparison=comparison), []
    for problem in read_source(source, "source"):
        with error_context(problem.id):
            if wanted[kind := str(problem.fields.get("type"))] and is_fit_to_split(problem):
                wanted[kind] -= 1
                chosen.append(problem)
    lacking = " and ".join(f"{count} {kind}" for kind, count in (+wanted).items())
    require(not lacking, f"its source is short of {lacking} questions, by the column `type`.")
    return chosen


_GENERATORS: dict[str, Callable[..., list[Problem]]] = {
    "arithmetic": arithmetic,
    "rating_table": rating_table,
    "shapes": shapes,
    "shards": shards,
    "split_qa": _split_qa,
}
_HEAD = 100


def read_problems(source: Source) -> Sequence[Problem]:
    """Read a file, a folder, a hub id, or a mapping as under `data.train` in a recipe."""
    return read_source(source, "data")


def read_source(source: Source, key: str) -> Sequence[Problem]:
    if isinstance(source, str | os.PathLike):
        source = {"path": os.fspath(source)}
    if isinstance(source, Spool):
        return source
    if not isinstance(source, Mapping):
        require(
            isinstance(source, Sequence)
            and source
            and all(isinstance(item, Problem) for item in source),
            f"{key} must be a path, a mapping, or a list of Problem objects.",
        )
        return [
            replace(
                p,
                answer=as_text(p.answer, key, "answer"),
                id=p.id or f"{key}, row {n}",
                images=as_images(p.images, Path()),
            )
            for n, p in enumerate(source, 1)
        ]
    if "stored" in source:
        return list_or_spool(build(stored_problems, source, key))
    if "generator" not in source:
        return list_or_spool(_problems(build(Table, source, key)))
    options = dict(source)
    name = str(options.pop("generator"))
    require(name in _GENERATORS, f"{key}.generator is '{name}'. {suggest(name, _GENERATORS)}")
    return build(_GENERATORS[name], options, key)


def _problems(table: Table) -> Iterator[Problem]:
    path, rows = table.path, _rows(table)
    head = list(islice(rows, _HEAD))
    require(head, f"{path} has no rows.")
    # In JSON any row may bring a new column, so a long file is read twice.
    seen = _rows(table) if len(head) == _HEAD and table.is_json else head
    columns = Columns(table, [*dict.fromkeys(name for _, row in seen for name in row)])
    conditions = {plain_name(column): test for column, test in table.filter.items()}
    passing = (
        (place, row)
        for place, row in chain(head, rows)
        if all(passes(row.get(column), test) for column, test in conditions.items())
    )
    problem, warnings = None, RowWarnings(table, columns)
    for place, row in islice(passing, table.skip, table.limit and table.skip + table.limit):
        problem = columns.problem(row, place)
        warnings.update(problem, place)
        yield problem
    warnings.report()
    left = (
        f"is left after `skip: {table.skip}`" if table.skip else f"passes the filter {table.filter}"
    )
    require(problem, f"No row of {path} {left}.")


def _rows(table: Table) -> Rows:
    for place, row in read_rows(table, partial(header_score, table)):
        if not isinstance(row, dict):
            raise CohortError(f'{table.path}, {place} must be like {{"question": "..."}}.')
        yield place, {plain_name(name): value for name, value in row.items()}
