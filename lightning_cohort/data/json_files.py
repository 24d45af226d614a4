"""Read the rows of a JSON or JSON Lines file.

`datasets` and pandas would infer a type for each column, turning the label `025` into 25 and `NA`
into a missing value, and their errors name no row.
"""

import json
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.data.columns import header_score
from lightning_cohort.data.raw_rows import RawRow, Rows, numbered
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.data.text_files import BOM, MAX_ROW, text_lines
from lightning_cohort.data.typed_values import AsTyped

# Numbers stay as they were typed. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(parse_float=AsTyped, parse_int=AsTyped, parse_constant=lambda _: None)


def json_rows(table: SourceSettings, file: IO[str]) -> Rows:
    """Read one object per line, one array of objects, or such an array under a key."""
    path = table.local_path
    if _is_json_lines(path, file):
        for number, line in enumerate(text_lines(path, file), 1):
            if text := line.strip():
                yield RawRow(f"line {number}", _parse(text, path, number))
        return
    value = _parse(file.read().removeprefix(BOM), path, 1)
    rows = _row_list(table, value) if isinstance(value, dict) else value
    if isinstance(rows, list):
        yield from numbered(rows)
    else:
        yield RawRow("line 1", value)


def _is_json_lines(path: Path, file: IO[str]) -> bool:
    """The file's ending is not enough, since `datasets` and pandas write JSON Lines to .json."""
    lines = (line.removeprefix(BOM).strip() for line in iter(partial(file.readline, MAX_ROW), ""))
    top = list(islice(filter(None, lines), 2))
    file.seek(0)
    if len(top) < 2:
        return not top
    if ".json" not in path.suffixes:
        return top[0].startswith("{") and top[0] != "{"
    return top[0].endswith("}") and top[1].startswith("{")


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise CohortError(
            f"{path}, line {first_line + error.lineno - 1} is not valid JSON: "
            f"{error.msg.removesuffix(' at')} at column {error.colno}. Check its commas, quotes "
            "and brackets. A file has one row on each line, or one list of rows."
        ) from None
    except RecursionError:
        raise CohortError(f"{path}, line {first_line} is nested too deeply.") from None


def _row_list(table: SourceSettings, value: dict[str, Any]) -> list[Any] | None:
    """The list of rows under one of an object's keys. None if the object is itself a row."""
    lists = {
        key: rows
        for key, rows in value.items()
        if isinstance(rows, list) and rows and isinstance(rows[0], dict) and "role" not in rows[0]
    }
    if len(lists) > 1 or header_score(table, value):
        lists = {k: v for k, v in lists.items() if header_score(table, v[0]) and "tests" not in k}
    require(
        len(lists) <= 1,
        f"{table.local_path} has rows under {' and '.join(lists)}. Keep one list to a file.",
    )
    return next(iter(lists.values()), None)
