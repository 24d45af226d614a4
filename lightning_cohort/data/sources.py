"""Read a source that a recipe names under `data` into a list of problems."""

import os
import pkgutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from lightning_cohort.core.errors import CohortError, require, suggest
from lightning_cohort.core.validation import build
from lightning_cohort.data.cells import as_images, as_label, holds_label, label_cell
from lightning_cohort.data.columns import Columns
from lightning_cohort.data.filters import passes
from lightning_cohort.data.in_memory import is_in_memory, rows_in_memory
from lightning_cohort.data.messages import as_history
from lightning_cohort.data.raw_rows import RawRow, Rows
from lightning_cohort.data.readers import read_rows
from lightning_cohort.data.row_warnings import RowWarnings
from lightning_cohort.data.rows import RowReader
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.data.spool import Spool, list_or_spool
from lightning_cohort.data.stored import stored_problems
from lightning_cohort.data.typed_values import columns_of_values, marked, with_values
from lightning_cohort.records import Problem, plain_name

Source = str | os.PathLike[str] | Mapping[str, Any] | Iterable[Any]

# The module that has each generator's function. It is imported only if a recipe names it.
GENERATORS = {
    "arithmetic": "data.generators.arithmetic",
    "collaboration": "tasks.transfer.collaboration.task",
    "einstein": "tasks.transfer.einstein.puzzle",
    "einstein_ids": "data.generators.benchmark_files",
    "long_sums": "data.generators.long_sums",
    "rating_lessons": "tasks.rating.lessons",
    "rating_table": "tasks.rating.generator",
    "shapes": "data.generators.shapes",
    "shards": "tasks.transfer.shards.generator",
    "silo_bench": "data.generators.benchmark_files",
    "split_qa": "data.generators.hotpot_qa",
    "two_hop": "tasks.documents.two_hop",
    "two_hop_lessons": "tasks.documents.two_hop",
}
_HEAD = 100  # The columns' roles and types are chosen from this many rows.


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
    """`problem.row`, updated with any edits to the problem's fields and label since it was read."""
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
    require(name in GENERATORS, f"{key}.generator is '{name}'. {suggest(name, GENERATORS)}")
    return build(find_generator(name), options, key)


def find_generator(name: str) -> Callable[..., Sequence[Problem]]:
    return pkgutil.resolve_name(f"lightning_cohort.{GENERATORS[name]}:{name}")


def _problems(
    table: SourceSettings, in_memory: Callable[[], Rows] | None = None
) -> Iterator[Problem]:
    read = in_memory or partial(_rows, table)
    rows = read()
    head = list(islice(rows, _HEAD))
    require(head, f"{table.path} has no rows.")
    if len(head) == _HEAD and (table.is_json or in_memory):
        # Any row of these may bring a new column, so they are read twice.
        names, rows = _column_names(chain(head, rows)), read()
    else:
        names, rows = _column_names(head), chain(head, rows)
    columns = Columns(table, names, head, is_in_memory=bool(in_memory))

    def passes_filter(row: RawRow) -> bool:
        cells = columns.cells(row.cells, row.place)
        return all(passes(cells.get(plain_name(k)), test) for k, test in table.filter.items())

    if table.filter:
        rows = filter(passes_filter, rows)
    typed = columns_of_values(head, table.decimal) if table.is_spreadsheet else set()
    reader, warnings = RowReader(table, columns), RowWarnings(table, columns)
    count = 0
    for row in islice(rows, table.skip, table.limit and table.skip + table.limit):
        if typed:
            row = RawRow(row.place, marked(row.cells, typed), row.kinds)
        problem = reader.problem(row)
        warnings.update(problem, row.place)
        if not warnings.is_row_of_sums(problem):
            count += 1
            yield problem
    warnings.report()
    require(count or not table.skip, f"No row of {table.path} is left after `skip: {table.skip}`.")
    require(count, f"No row of {table.path} passes the filter {table.filter}.")


def _column_names(rows: Iterable[RawRow]) -> list[str]:
    names = chain.from_iterable(row.header or row.cells for row in rows)
    return list(dict.fromkeys(map(plain_name, names)))


def _rows(table: SourceSettings) -> Rows:
    for row in read_rows(table):
        if not isinstance(row.cells, dict):
            raise CohortError(f'{table.path}, {row.place} must be like {{"question": "..."}}.')
        yield row
