"""From what a recipe names under `data` to a list of problems."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import CohortError, error_context, require, suggest
from lightning_cohort.core.validation import build
from lightning_cohort.data.benchmark_files import einstein_ids, silo_bench
from lightning_cohort.data.cells import CommaNumber, as_images, as_label, holds_label, label_cell
from lightning_cohort.data.columns import Columns, header_score
from lightning_cohort.data.filters import passes
from lightning_cohort.data.generators.arithmetic import arithmetic
from lightning_cohort.data.generators.shapes import shapes
from lightning_cohort.data.in_memory import is_in_memory, rows_in_memory
from lightning_cohort.data.messages import as_history
from lightning_cohort.data.readers import read_rows
from lightning_cohort.data.row_warnings import RowWarnings
from lightning_cohort.data.rows import RowReader
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.data.spool import Spool, list_or_spool
from lightning_cohort.data.stored import stored_problems
from lightning_cohort.data.text_files import Rows
from lightning_cohort.data.typed_values import columns_of_values, marked, with_values
from lightning_cohort.records import Problem, plain_name
from lightning_cohort.tasks.rating.generator import rating_table
from lightning_cohort.tasks.transfer.collaboration.task import collaboration
from lightning_cohort.tasks.transfer.einstein.puzzle import einstein
from lightning_cohort.tasks.transfer.shards.generator import shards
from lightning_cohort.tasks.transfer.split_qa import is_fit_to_split

Source = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any]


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
    "collaboration": collaboration,
    "einstein": einstein,
    "einstein_ids": einstein_ids,
    "rating_table": rating_table,
    "shapes": shapes,
    "shards": shards,
    "silo_bench": silo_bench,
    "split_qa": _split_qa,
}
_HEAD = 100


def read_problems(source: Source) -> Sequence[Problem]:
    """Read anything that `data.train` takes."""
    return read_source(source, "data")


def read_source(source: Source, key: str) -> Sequence[Problem]:
    if isinstance(source, str | os.PathLike):
        source = {"path": os.fspath(source)}
    if isinstance(source, Spool):
        return source
    if isinstance(source, Mapping) and not is_in_memory(source):
        return _from_mapping(source, key)
    return _from_memory(source, key)


def _from_memory(source: Any, key: str) -> Sequence[Problem]:
    is_list = isinstance(source, Sequence) and source
    if not (is_list and all(isinstance(item, Problem) for item in source)):
        return list_or_spool(_problems(SourceSettings(key), partial(rows_in_memory, source, key)))
    return [
        replace(
            p,
            answer=as_label(p.answer, key, "answer"),
            id=p.id or f"{key}, row {n}",
            images=as_images(p.images, Path()),
            history=tuple(as_history(p.history, f"{key}, row {n}", "history")),
            row=_current_row(p),
        )
        for n, p in enumerate(source, 1)
    ]


def _current_row(problem: Problem) -> dict[str, Any]:
    """A problem may have been edited since `read_problems` gave it its row."""
    if not problem.row:
        return {}
    names = {plain_name(name): name for name in problem.row}
    names |= {name: name for name in problem.row}
    row = problem.row | {names.get(k, k): cell for k, cell in with_values(problem.fields).items()}
    column = names.get(problem.label_column, "answer")
    if not holds_label(label_cell(row, column), problem.answer):
        row[column] = problem.answer
    return row


def _from_mapping(source: Mapping[str, Any], key: str) -> Sequence[Problem]:
    if not source.keys() & {"stored", "generator"}:
        return list_or_spool(_problems(build(SourceSettings, source, key)))
    options = dict(source)
    if options.get("columns") == {"images": None}:
        del options["columns"]
        return list_or_spool(replace(p, images=()) for p in _from_mapping(options, key))
    if "stored" in source:
        return list_or_spool(build(stored_problems, source, key))
    name = str(options.pop("generator"))
    require(name in _GENERATORS, f"{key}.generator is '{name}'. {suggest(name, _GENERATORS)}")
    return build(_GENERATORS[name], options, key)


def _problems(
    table: SourceSettings, in_memory: Callable[[], Rows] | None = None
) -> Iterator[Problem]:
    read = in_memory or partial(_rows, table)
    path, rows = table.path, read()
    head = list(islice(rows, _HEAD))
    require(head, f"{path} has no rows.")
    # In JSON or a list any row may bring a new column, so a long one is read twice.
    seen = read() if len(head) == _HEAD and (table.is_json or in_memory) else head
    names = dict.fromkeys(plain_name(name) for _, row in seen for name in row)
    columns = Columns(table, list(names), head, is_in_memory=bool(in_memory))
    conditions = {plain_name(column): test for column, test in table.filter.items()}
    passing = (
        (place, row)
        for place, row in chain(head, rows)
        if all(
            passes(columns.cells(row, place).get(column), test)
            for column, test in conditions.items()
        )
    )
    cells = [row for _, row in head if table.is_spreadsheet]
    has_commas = any(isinstance(cell, CommaNumber) for row in cells for cell in row.values())
    typed = columns_of_values(cells, has_commas or table.decimal == ",")
    reader, warnings = RowReader(table, columns), RowWarnings(table, columns)
    count = 0
    for place, row in islice(passing, table.skip, table.limit and table.skip + table.limit):
        problem = reader.problem(marked(row, typed) if typed else row, place)
        warnings.update(problem, place)
        if not warnings.is_row_of_sums(problem):
            count += 1
            yield problem
    warnings.report()
    left = (
        f"is left after `skip: {table.skip}`" if table.skip else f"passes the filter {table.filter}"
    )
    require(count, f"No row of {path} {left}.")


def _rows(table: SourceSettings) -> Rows:
    for place, row in read_rows(table, partial(header_score, table)):
        if not isinstance(row, dict):
            raise CohortError(f'{table.path}, {place} must be like {{"question": "..."}}.')
        yield place, row
