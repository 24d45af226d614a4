"""Rows from a sheet of an Excel workbook, with each cell as the text that was typed."""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from datetime import date, time, timedelta
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

from openpyxl.cell.rich_text import CellRichText
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, first_line, require, suggest
from lightning_cohort.data.columns import header_score
from lightning_cohort.data.delimited import TITLE_ROWS, TableLine, under_header
from lightning_cohort.data.raw_rows import CellKind, Rows
from lightning_cohort.data.settings import SourceSettings

_Merged = dict[tuple[int, int], tuple[int, int]]
"""The last row and column of each merged cell, by its first row and column."""

_MAX_UNPACKED = 256 << 20  # Bytes of XML. openpyxl keeps all of a workbook's texts in memory.
_KINDS: dict[str, CellKind] = {"d": "date", "e": "error"}  # By openpyxl's `data_type`
_SCRIPTS = {"superscript": "^{%s}", "subscript": "_{%s}"}


def workbook_rows(table: SourceSettings) -> Rows:
    path = table.local_path
    # openpyxl warns of what saving the workbook would lose, such as its drop-down lists.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        reader = _read_workbook(path)
        with closing(reader.wb) as book:
            sheet = _pick_sheet(table, book)
            files = {each.name: link.target for each, link in reader.parser.find_sheets()}
            with reader.archive.open(files[sheet.title]) as xml:
                merged = _merged_cells(path, xml)
            lines = _lines(sheet, merged)
            if not table.header:
                lines = islice(lines, _find_header(table, sheet)[1], None)
            lines = _without_headings(path, lines, merged, table.header)
            yield from under_header(table, lines, "Name each column, or clear that cell.")
    except CohortError:
        raise
    except Exception as error:  # The ZIP, XML and workbook readers raise many types of error.
        raise CohortError(
            f"{path} cannot be read as an Excel workbook ({first_line(error)}). Save it as .xlsx "
            "with no password, or give it the ending of its real format."
        ) from None


def _read_workbook(path: Path) -> ExcelReader:
    with ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename)
    require(
        size <= _MAX_UNPACKED, f"{path} unpacks to over {_MAX_UNPACKED >> 20} MB. Save it as CSV."
    )
    reader = ExcelReader(path, read_only=True, data_only=True, rich_text=True)
    reader.read()
    return reader


def _pick_sheet(table: SourceSettings, book: Any) -> Any:
    path, name = table.local_path, table.split
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None:
        require(name in sheets, f"{path} has no sheet '{name}'. {suggest(name, sheets)}")
        return sheets[name]
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if any(any(x.cells) for x in _lines(sheet, {}))]
    found = [sheet for sheet in filled if _find_header(table, sheet)[0]] or filled
    require(found, f"{path} has no rows.")
    # Guessing a sheet could train on a test set.
    require(
        len(found) == 1,
        f"{path} has the sheets {', '.join(sheet.title for sheet in found)}. Name one, as in "
        f"{{path: {path}, split: '{found[0].title}'}}.",
    )
    return found[0]


def _find_header(table: SourceSettings, sheet: Any) -> tuple[int, int]:
    """The best score among the first rows, and the index of the first row that has it."""
    scores = [header_score(table, x.cells) for x in islice(_lines(sheet, {}), TITLE_ROWS)] or [0]
    return max(scores), scores.index(max(scores))


def _merged_cells(path: Path, xml: IO[bytes]) -> _Merged:
    """Read the merged cells from the sheet's XML, since openpyxl's streaming reader gives none.

    This pass also refuses a formula with no stored result, which would read as an empty cell.
    """
    merged = {}
    for _, element in iterparse(xml):
        tag = element.tag.rpartition("}")[2]
        if tag == "mergeCell":
            column, first, last_column, last = range_boundaries(element.attrib["ref"])
            merged[first, column] = last, last_column
        elif tag == "c" and element.find("{*}f") is not None:
            require(
                element.findtext("{*}v") or element.get("t") == "str",
                f"{path}, cell {element.get('r')} has a formula with no stored result. Open "
                "and save the workbook in a spreadsheet program, or write that cell as text.",
            )
        elif tag == "row":
            element.clear()
    return merged


def _without_headings(
    path: Path, lines: Iterator[TableLine], merged: _Merged, header: list[str] | None
) -> Iterator[TableLine]:
    """Leave out each row whose only text is merged across several named columns."""
    spans = {(f"row {row}", first): last for (row, first), (_, last) in merged.items()}
    headings = []
    for line in lines:
        header = header or line.cells
        filled = [column for column, text in enumerate(line.cells, 1) if text.strip()]
        last = spans.get((line.place, filled[0]), 0) if len(filled) == 1 else 0
        if last and sum(map(bool, header[filled[0] - 1 : last])) > 1:
            headings.append(line.place)
        else:
            yield line
    if headings:
        warn(
            f"{path}: rows that are merged across columns are taken for headings and left out "
            f"({len(headings)}, first on {headings[0]}). Unmerge any that is a question."
        )


def _lines(sheet: Any, merged: _Merged) -> Iterator[TableLine]:
    """The rows that are not blank, padded to the widest so far. A merged cell is in each row."""
    sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
    width = 0
    carried: list[Any] = []  # The merged cells that reach down to this row
    for number, row in enumerate(sheet.iter_rows(), 1):
        filled = [cell for cell in row if cell.value is not None]
        if not filled:
            continue
        carried = [cell for cell in carried if merged[cell.row, cell.column][0] >= number]
        carried += [cell for cell in filled if (cell.row, cell.column) in merged]
        by_column = {cell.column: cell for cell in (*filled, *carried)}
        width = max(width, *by_column)
        texts: list[str] = [""] * width
        kinds: list[CellKind] = [None] * width
        for column, cell in by_column.items():
            texts[column - 1], kinds[column - 1] = _text(cell), _KINDS.get(cell.data_type)
        yield TableLine(f"row {number}", texts, kinds)


def _text(cell: Any) -> str:
    """A cell as text. A number keeps its full value, whatever rounding the cell shows."""
    value = cell.value
    if isinstance(value, date | time | timedelta):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        style = re.sub(r'"[^"]*"|\\.|\[[^\]]*\]', "", cell.number_format or "")
        ratio = Fraction(value).limit_denominator(1000)
        if "?/" in style and abs(ratio - value) < 1e-12:
            return str(ratio)
        if re.fullmatch("00+", style) and isinstance(value, int):
            return str(value).zfill(len(style))
        if "%" in style:
            return f"{100 * value:.15g}%"
        return str(value) if isinstance(value, int) else f"{value:.15g}"  # Excel's precision
    parts = value if isinstance(value, CellRichText) else [value]
    # Without its formatting, ten cubed would read as 103.
    marks = (_SCRIPTS.get(x.font.vertAlign, "%s") if hasattr(x, "font") else "%s" for x in parts)
    return unescape("".join(mark % str(part) for mark, part in zip(marks, parts, strict=True)))
