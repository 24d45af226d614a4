"""Rows from a sheet of an Excel workbook, with each cell as the text that was typed."""

import re
import warnings
import zlib
from collections.abc import Callable
from contextlib import closing
from datetime import date, time, timedelta
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError, iterparse
from zipfile import BadZipFile, ZipFile

import openpyxl
from openpyxl.cell.rich_text import CellRichText
from openpyxl.utils import range_boundaries
from openpyxl.utils.escape import unescape

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, first_line, require, suggest
from lightning_cohort.data.cells import DateCell, ErrorCell
from lightning_cohort.data.delimited import TITLE_ROWS, Cells, under_header
from lightning_cohort.data.text_files import Rows

_Merged = dict[tuple[int, int], tuple[int, int]]
"""The last row and column of each merged cell, by its first row and column."""

_MAX_UNPACKED = 256 << 20  # Bytes of XML. openpyxl keeps all of a workbook's texts in memory.
_SCRIPTS = {"superscript": "^{%s}", "subscript": "_{%s}"}
_DAMAGE = (
    BadZipFile,
    ParseError,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    ValueError,
    TypeError,
)


def workbook_rows(
    path: Path, name: str | None, header_score: Callable[[list[str]], int], given: list[str] | None
) -> Rows:
    """`name` is the sheet's, and `given` is the header of a sheet that has none."""
    # They are about what saving the workbook would lose, such as its drop-down lists.
    warnings.filterwarnings("ignore", module="openpyxl")
    try:
        with closing(_open(path)) as book:
            sheet = _pick_sheet(path, book, name, header_score)
            merged = _merged_cells(path, sheet)
            cells = _cells(sheet, merged)
            if not given:
                cells = islice(cells, _find_header(sheet, header_score)[1], None)
            cells = _without_headings(path, cells, merged, given)
            yield from under_header(path, cells, given, "Name each column, or clear that cell.")
    except _DAMAGE as error:
        raise CohortError(
            f"{path} cannot be read as an Excel workbook ({first_line(error)}). Save it as .xlsx "
            "with no password, or give it the ending of its real format."
        ) from None


def _open(path: Path) -> Any:
    with ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist() if "/media/" not in part.filename)
    require(
        size <= _MAX_UNPACKED, f"{path} unpacks to over {_MAX_UNPACKED >> 20} MB. Save it as CSV."
    )
    return openpyxl.load_workbook(path, read_only=True, data_only=True, rich_text=True)


def _pick_sheet(
    path: Path, book: Any, name: str | None, header_score: Callable[[list[str]], int]
) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None:
        require(name in sheets, f"{path} has no sheet '{name}'. {suggest(name, sheets)}")
        return sheets[name]
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    filled = [sheet for sheet in visible if any(any(cells) for _, cells in _cells(sheet, {}))]
    found = [sheet for sheet in filled if _find_header(sheet, header_score)[0]] or filled
    require(found, f"{path} has no rows.")
    # Guessing a sheet could train on a test set.
    require(
        len(found) == 1,
        f"{path} has the sheets {', '.join(sheet.title for sheet in found)}. Name one, as in "
        f"{{path: {path}, split: '{found[0].title}'}}.",
    )
    return found[0]


def _find_header(sheet: Any, header_score: Callable[[list[str]], int]) -> tuple[int, int]:
    """The best score among the first rows, and the index of the first row that has it."""
    scores = [header_score(cells) for _, cells in islice(_cells(sheet, {}), TITLE_ROWS)] or [0]
    return max(scores), scores.index(max(scores))


def _merged_cells(path: Path, sheet: Any) -> _Merged:
    """Read the merged cells from the sheet's XML, since openpyxl's streaming reader gives none.

    This pass also refuses a formula with no stored result, which would read as an empty cell.
    """
    merged = {}
    with sheet._get_source() as xml:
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


def _without_headings(path: Path, rows: Cells, merged: _Merged, header: list[str] | None) -> Cells:
    """A heading is the only text in its row, and is merged across several named columns."""
    spans = {(f"row {row}", first): last for (row, first), (_, last) in merged.items()}
    headings = []
    for place, cells in rows:
        header = header or cells
        filled = [column for column, text in enumerate(cells, 1) if text.strip()]
        last = spans.get((place, filled[0]), 0) if len(filled) == 1 else 0
        if last and sum(map(bool, header[filled[0] - 1 : last])) > 1:
            headings.append(place)
        else:
            yield place, cells
    if headings:
        warn(
            f"{path}: rows that are merged across columns are taken for headings and left out "
            f"({len(headings)}, first on {headings[0]}). Unmerge any that is a question."
        )


def _cells(sheet: Any, merged: _Merged) -> Cells:
    """The rows that are not blank, none narrower than one before it."""
    sheet.reset_dimensions()  # Some programs store a wrong size, which would hide rows.
    width, carried = 0, dict[int, tuple[int, str]]()
    for number, row in enumerate(sheet.iter_rows(), 1):
        texts = {cell.column: _text(cell) for cell in row if cell.value is not None}
        if not texts:
            continue
        carried = {column: cell for column, cell in carried.items() if cell[0] >= number}
        carried |= {k: (merged[number, k][0], texts[k]) for k in texts if (number, k) in merged}
        texts |= {column: text for column, (_, text) in carried.items()}
        width = max(width, *texts)
        yield f"row {number}", [texts.get(column, "") for column in range(1, width + 1)]


def _text(cell: Any) -> str:
    """A number keeps its full value, whatever rounding the cell shows."""
    value = cell.value
    if cell.data_type == "e":
        return ErrorCell(value)
    if isinstance(value, date | time | timedelta):
        return DateCell(str(value).removesuffix(" 00:00:00"))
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
