"""Rows from a table of cells under a header, and the cells of a CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, product
from pathlib import Path
from typing import IO

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.data.cells import COMMA_NUMBER, CommaNumber
from lightning_cohort.data.text_files import MAX_ROW, Rows, text_lines

Cells = Iterator[tuple[str, list[str]]]
"""Each row's place, such as "line 3", and its cells."""

TITLE_ROWS = 20  # The header is looked for among this many.
_MAX_COLUMNS = 20_000  # More than a spreadsheet can hold


def under_header(path: Path, rows: Cells, given: list[str] | None, if_too_wide: str) -> Rows:
    """The first row is the header, unless one is `given`."""
    header, repeats, short, first_short = given or [], 0, 0, ""
    for place, cells in rows:
        if not header:
            header = cells
            require_distinct(header, f"{path}, {place}")
        elif cells == header:
            repeats += 1
        elif any(cell.strip() for cell in cells):
            if any(cell.strip() for cell in cells[len(header) :]):
                raise CohortError(
                    f"{path}, {place} has {len(cells)} cells under {len(header)} column names. "
                    f"{if_too_wide}"
                )
            if any(name.strip() for name in header[len(cells) :]):
                short, first_short = short + 1, first_short or place
            yield place, dict(zip(header, cells, strict=False))
    if short:
        warn(f"{path} has {short} rows that lack their last cells, first on {first_short}.")
    if repeats:
        warn(f"{path} repeats its header on {repeats} lines, which are left out.")


def require_distinct(names: Iterable[object], where: str) -> None:
    for name, count in Counter(str(name).strip() for name in names).items():
        require(count == 1 or not name, f"{where} repeats the column name '{name}'. Rename one.")


def csv_rows(
    path: Path,
    file: IO[str],
    header_score: Callable[[list[str]], int],
    given: list[str] | None = None,
) -> Rows:
    """`given` is the header of a file that has none."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW))
    lines = text_lines(path, file)
    top = list(islice(lines, TITLE_ROWS))
    is_fenced = top and top[0].startswith("```")
    require(not is_fenced, f"{path} is inside a Markdown fence. Remove the ``` lines.")

    def score(line: int, delimiter: str) -> int:
        start = [text[: _MAX_COLUMNS * 10] for text in top[line : line + 1]]
        cells = next(csv.reader(start, delimiter=delimiter), [])
        return line == 0 and len(cells) == len(given) if given else header_score(cells)

    # The header is the first line with the best `header_score`. Lines above it are a title.
    skip, delimiter = max(
        [(0, "\t" if ".tsv" in path.suffixes else ","), *product(range(len(top)), ",\t;|")],
        key=lambda at: score(*at),
    )
    narrow = _not_too_wide(path, enumerate(chain(top[skip:], lines), skip + 1), delimiter)
    cells, fix = (
        _csv_cells(path, narrow, delimiter, skip),
        f"Put quotes around any cell that holds {delimiter!r}.",
    )
    return under_header(path, cells, given, fix)


def _csv_cells(path: Path, lines: Iterator[str], delimiter: str, skipped: int) -> Cells:
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True)
    line = skipped + 1
    try:
        for cells in reader:
            if delimiter == ";":
                cells = [CommaNumber(x) if COMMA_NUMBER.fullmatch(x) else x for x in cells]
            yield f"line {line}", cells
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise CohortError(f"{path}, line {line}: {error}. Check that row's quotes.") from None


def _not_too_wide(path: Path, lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[str]:
    """`csv` would build all the cells of a line before they could be counted."""
    in_quotes = False
    for number, line in lines:
        if line.count(delimiter) >= _MAX_COLUMNS:
            outside = re.sub(r'"[^"]*(?:"|\Z)', "", '"' * in_quotes + line)
            require(
                outside.count(delimiter) < _MAX_COLUMNS,
                f"{path}, line {number} has over {_MAX_COLUMNS:,} cells. Put quotes around any "
                f"cell that holds {delimiter!r}, and write one row to a line.",
            )
        in_quotes ^= line.count('"') % 2 == 1
        yield line
