"""Parse a metrics.csv, also after a spreadsheet has saved it or a crash has cut it short."""

import csv
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.data.text_files import detect_encoding

_warn_once = cache(warn)
_FIX = "Correct it, or move the file away to go on without the metrics so far."


def read_table(path: Path) -> dict[int, dict[str, float]]:
    lines = _text(path).splitlines(keepends=True)
    skipped = int(bool(lines) and lines[0].startswith("sep="))
    if len(lines) <= skipped + 1:
        return {}
    delimiter = max(",;\t", key=lines[skipped].count)
    header: list[str] = []
    rows: dict[int, dict[str, float]] = {}
    for number, line in enumerate(lines[skipped:], skipped + 1):
        try:
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]
            if not header:
                header = cells
                require("step" in header, f"{path} has no `step` column in its first line. {_FIX}")
                continue
            if number == len(lines) and _is_cut(line, cells, header):
                _warn_once(f"{path}, line {number} is cut short, and lacks some of its metrics.")
                cells = _before_the_cut(cells, header)
            elif not line.endswith(("\n", "\r")):
                _warn_once(f"{path}, line {number} has no line end. Check its last number.")
            if any(cells[len(header) :]):
                raise ValueError("it has more cells than there are columns")
            row = {key: _number(cell) for key, cell in zip(header, cells, strict=False) if cell}
            if row:
                rows.setdefault(int(row.pop("step")), {}).update(row)
        except (ValueError, KeyError, OverflowError, csv.Error) as error:
            cause = "it has no step" if isinstance(error, KeyError) else first_line(error)
            raise CohortError(f"{path}, line {number} is damaged: {cause}. {_FIX}") from None
    return rows


def _text(path: Path) -> str:
    try:
        raw = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise CohortError(f"Cannot read {path}: {error.strerror}. {_FIX}") from None
    text = raw.decode(detect_encoding(raw), errors="replace")
    return text.rstrip("\0")  # A power cut can leave zeros in place of the last write.


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))


def _is_cut(line: str, cells: Sequence[str], header: Sequence[str]) -> bool:
    """Whether the file's last line stops before its last cell, or within a number."""
    if line.endswith(("\n", "\r")):
        return bool(cells) and cells[-1].endswith(("e", "-", "+"))
    return len(cells) < len(header) or not cells[-1][-1:].isdigit()


def _before_the_cut(cells: Sequence[str], header: Sequence[str]) -> list[str]:
    """Drop the last cell. If it is a score's, drop its whole set, since intervals are missing."""
    whole = list(zip(header, cells[:-1], strict=False))
    section = header[min(len(whole), len(header) - 1)].partition("/")[0]
    return [c if section == "train" or not k.startswith(f"{section}/") else "" for k, c in whole]
