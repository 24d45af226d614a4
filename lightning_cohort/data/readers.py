"""Rows from files, folders and the hub, each with a name for the place it came from.

Text formats are read with the standard library: `datasets` would infer a type for each column,
turning the answer `025` into 25 and `NA` into nothing, and its errors name no row.
"""

import codecs
import csv
import gzip
import io
import json
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from lightning_cohort.errors import CohortError, first_line, require, suggest

Rows = Iterator[tuple[str, Any]]

_TEXT_FORMATS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")
_FORMATS = (*_TEXT_FORMATS, ".parquet")
# Numbers stay as they were typed. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)


def read_rows(
    location: str, split: str | None, config: str | None, is_header: Callable[[list[str]], bool]
) -> Rows:
    """Yield (place, row). A place such as "line 3" is what an error should name."""
    path = Path(location).expanduser()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if not path.is_file():
        looks_local = suffix in _FORMATS or location.startswith(("/", ".", "~"))
        require(path.is_dir() or not looks_local, f"{location} does not exist. Check the path.")
        return _dataset_rows(str(path) if path.is_dir() else location, split, config)
    require(suffix in _FORMATS, f"{location}: a data file must end in {', '.join(_FORMATS)}.")
    require(not (split or config), f"{location} is one file. Remove `split` and `config`.")
    if suffix == ".parquet":
        return _parquet_rows(path)
    text = _read_text(path)
    if suffix in (".csv", ".tsv"):
        return _table_rows(path, text, is_header)
    return _json_rows(path, text)


def _read_text(path: Path) -> str:
    try:
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CohortError(f"{path}, line {line} is not UTF-8. Save the file as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise CohortError(f"{path} cannot be read: {first_line(error)}") from None


def _json_rows(path: Path, text: str) -> Rows:
    """One object per line, one array of them, or such an array under a key."""
    values, index, line = [], 0, 1
    while True:
        start = index
        while index < len(text) and text[index].isspace():
            index += 1
        if index == len(text):
            break
        line += text.count("\n", start, index)
        try:
            value, end = _DECODER.raw_decode(text, index)
        except json.JSONDecodeError as error:
            # A row that is never closed fails only where the next one begins.
            at = line if text[index] == "{" and error.colno == 1 else error.lineno
            raise CohortError(f"{path}, line {at} is not valid JSON: {error.msg}.") from None
        except RecursionError:
            raise CohortError(f"{path}, line {line} is nested too deeply.") from None
        values.append((f"line {line}", value))
        line += text.count("\n", index, end)
        index = end
    if len(values) == 1 and (rows := _row_list(values[0][1])) is not None:
        values = [(f"row {number}", row) for number, row in enumerate(rows, 1)]
    return iter(values)


def _row_list(value: Any) -> list[Any] | None:
    if isinstance(value, dict):
        lists = [
            v
            for v in value.values()
            if isinstance(v, list) and v and isinstance(v[0], dict) and "role" not in v[0]
        ]
        return lists[0] if len(lists) == 1 else None
    return value if isinstance(value, list) else None


def _table_rows(path: Path, text: str, is_header: Callable[[list[str]], bool]) -> Rows:
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    lines = io.StringIO(text, newline="").readlines()
    require(not text.startswith("```"), f"{path} is inside a Markdown fence. Remove the ``` lines.")
    # The header is the first line that names the question's column; any title stands above it.
    skip, delimiter = next(
        (
            (number, delimiter)
            for number, line in enumerate(lines[:20])
            for delimiter in ",\t;|"
            if is_header(next(csv.reader([line], delimiter=delimiter), []))
        ),
        (0, "\t" if ".tsv" in path.suffixes else ","),
    )
    reader = csv.reader(lines[skip:], delimiter=delimiter, strict=True, skipinitialspace=True)
    header: list[str] = []
    line = skip + 1
    try:
        for cells in reader:
            if not header:
                header = cells
                names = [name.strip().lower() for name in header if name.strip()]
                require(
                    len(set(names)) == len(names), f"{path}, line {line} repeats a column name."
                )
            elif any(cell.strip() for cell in cells) and cells != header:
                require(
                    not any(cell.strip() for cell in cells[len(header) :]),
                    f"{path}, line {line} has {len(cells)} cells under {len(header)} column "
                    f"names. Put quotes around any cell that holds {delimiter!r}.",
                )
                yield f"line {line}", dict(zip(header, cells, strict=False))
            line = skip + reader.line_num + 1
    except csv.Error as error:
        raise CohortError(f"{path}, line {line}: {error}. Check that row's quotes.") from None


def _parquet_rows(path: Path) -> Rows:
    import datasets
    import pyarrow.parquet

    try:
        return _numbered(datasets.Dataset(pyarrow.parquet.read_table(path)))
    except (OSError, ValueError) as error:
        raise CohortError(f"{path} is not a Parquet file: {first_line(error)}") from None


def _dataset_rows(location: str, split: str | None, config: str | None) -> Rows:
    import datasets

    saved = any((Path(location) / name).is_file() for name in ("state.json", "dataset_dict.json"))
    try:
        loaded = (
            datasets.load_from_disk(location) if saved else datasets.load_dataset(location, config)
        )
    except Exception as error:  # Its readers and its hub client each raise their own kinds.
        raise CohortError(
            f"Cannot load the data set '{location}'. It must be a file, a folder or a hub id that "
            f"this machine can reach, with `config` if it has several. ({first_line(error)})"
        ) from None
    if not isinstance(loaded, datasets.DatasetDict):
        require(split is None, f"{location} has no splits. Remove `split`.")
        return _numbered(loaded)
    # Guessing a split could train on a test set, or validate on the training set.
    require(
        split or len(loaded) == 1,
        f"{location} has the splits {', '.join(loaded)}. Name one, as in "
        f"{{path: {location}, split: train}}.",
    )
    split = split or next(iter(loaded))
    require(split in loaded, f"{location} has no split '{split}'. {suggest(split, loaded)}")
    return _numbered(loaded[split])


def _numbered(dataset: Any) -> Rows:
    # Through Arrow, so that image and audio columns are not decoded.
    batches = dataset.with_format("arrow").iter(batch_size=1000)
    rows = (row for batch in batches for row in batch.to_pylist())
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))
