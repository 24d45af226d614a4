"""Read CSV files, and pair the cells of any table with its header."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, product
from pathlib import Path
from typing import IO, NamedTuple

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.data.cells import COMMA_NUMBER
from lightning_cohort.data.columns import header_score
from lightning_cohort.data.raw_rows import CellKind, RawRow, Rows
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.data.text_files import MAX_ROW, text_lines

TITLE_ROWS = 20  # The header must be within this many rows of the top.
_MAX_COLUMNS = 20_000  # More than a spreadsheet can hold


class TableLine(NamedTuple):
    """A `RawRow` whose cells have no column names yet."""

    place: str
    cells: list[str]
    kinds: Sequence[CellKind]


def under_header(table: SourceSettings, lines: Iterable[TableLine], if_too_wide: str) -> Rows:
    """The first line is the header, unless the recipe has one. `if_too_wide` is error advice."""
    path, header = table.local_path, table.header
    repeats, short, first_short = 0, 0, ""
    for place, cells, kinds in lines:
        if not header:
            header = cells
            require_distinct(header, f"{path}, {place}")
        elif cells == header:
            repeats += 1
        elif _has_text(cells):
            if _has_text(cells[len(header) :]):
                raise CohortError(
                    f"{path}, {place} has {len(cells)} cells under {len(header)} column names. "
                    f"{if_too_wide}"
                )
            if _has_text(header[len(cells) :]):
                short += 1
                first_short = first_short or place
            named_cells = dict(zip(header, cells, strict=False))
            yield RawRow(place, named_cells, dict(zip(header, kinds, strict=False)), header)
    if short:
        warn(f"{path} has {short} rows that lack their last cells, first on {first_short}.")
    if repeats:
        warn(f"{path} repeats its header on {repeats} lines, which are left out.")


def _has_text(cells: Sequence[str]) -> bool:
    return any(map(str.strip, cells))


def require_distinct(names: Iterable[object], where: str) -> None:
    for name, count in Counter(str(name).strip() for name in names).items():
        require(count == 1 or not name, f"{where} repeats the column name '{name}'. Rename one.")


def csv_rows(table: SourceSettings, file: IO[str]) -> Rows:
    path = table.local_path
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    lines = text_lines(path, file)
    top = list(islice(lines, TITLE_ROWS))
    is_fenced = top and top[0].startswith("```")
    require(not is_fenced, f"{path} is inside a Markdown fence. Remove the ``` lines.")

    def score(line: int, delimiter: str) -> int:
        start = [text[: _MAX_COLUMNS * 10] for text in top[line : line + 1]]
        cells = next(csv.reader(start, delimiter=delimiter), [])
        if table.header:
            return line == 0 and len(cells) == len(table.header)
        return header_score(table, cells)

    # The header is the first line with the best `header_score`. Lines above it are a title.
    default = (0, "\t" if ".tsv" in path.suffixes else ",")
    candidates = [default, *product(range(len(top)), ",\t;|")]
    skip, delimiter = max(candidates, key=lambda candidate: score(*candidate))
    narrow = _not_too_wide(path, enumerate(chain(top[skip:], lines), skip + 1), delimiter)
    fix = f"Put quotes around any cell that holds {delimiter!r}."
    return under_header(table, _split_lines(path, narrow, delimiter, skip), fix)


def _split_lines(
    path: Path, lines: Iterator[str], delimiter: str, skip: int
) -> Iterator[TableLine]:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = skip + 1
    try:
        for cells in reader:
            kinds: list[CellKind] = []
            if delimiter == ";":  # As spreadsheets with decimal commas write
                kinds = ["comma number" if COMMA_NUMBER.fullmatch(x) else None for x in cells]
            yield TableLine(f"line {line}", cells, kinds)
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise CohortError(f"{path}, line {line}: {error}. Check that row's quotes.") from None


def _not_too_wide(path: Path, lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[str]:
    """Refuse a line with too many cells, before `csv` fills the memory with them."""
    in_quotes = False
    for number, line in lines:
        if line.count(delimiter) >= _MAX_COLUMNS:
            outside = re.sub(r'"[^"]*(?:"|\Z)', "", f'"{line}' if in_quotes else line)
            require(
                outside.count(delimiter) < _MAX_COLUMNS,
                f"{path}, line {number} has over {_MAX_COLUMNS:,} cells. Put quotes around any "
                f"cell that holds {delimiter!r}, and write one row to a line.",
            )
        if line.count('"') % 2:
            in_quotes = not in_quotes
        yield line
