"""Read the rows of a file, a `datasets` folder or a data set on the hub."""

from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from lightning_cohort.core.errors import CohortError, first_line, require, suggest
from lightning_cohort.data.columns import header_score
from lightning_cohort.data.delimited import csv_rows
from lightning_cohort.data.json_files import json_rows
from lightning_cohort.data.raw_rows import RawRow, Rows, numbered
from lightning_cohort.data.settings import SourceSettings
from lightning_cohort.data.text_files import opened, text_lines

_TEXT_FORMATS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt")
_FORMATS = (*_TEXT_FORMATS, ".xlsx", ".parquet")
_BATCH = 256


def read_rows(table: SourceSettings) -> Rows:
    location, suffix, path = table.path, table.suffix, table.local_path
    require(
        table.is_spreadsheet or not table.header,
        f"{location} is not a .csv, .tsv or .xlsx file. Remove `header`.",
    )
    require(
        suffix in _TEXT_FORMATS or not table.encoding,
        f"{location} is not a text file. Remove `encoding`.",
    )
    if not path.is_file():
        looks_local = suffix in _FORMATS or location.startswith(("/", ".", "~"))
        require(path.is_dir() or not looks_local, f"{location} does not exist. Check the path.")
        yield from _loaded_rows(str(path) if path.is_dir() else location, table.split, table.config)
        return
    require(suffix in _FORMATS, f"{location}: a data file must end in {', '.join(_FORMATS)}.")
    require(not table.config, f"{location} is one file. Remove `config`.")
    require(suffix == ".xlsx" or not table.split, f"{location} is one file. Remove `split`.")
    if suffix == ".xlsx":
        from lightning_cohort.data.workbooks import workbook_rows  # openpyxl is slow to import.

        yield from workbook_rows(table)
    elif suffix == ".parquet":
        yield from _parquet_rows(path)
    else:
        with opened(path, table.encoding) as file:
            if table.is_json:
                yield from json_rows(table, file)
            elif table.is_spreadsheet:
                yield from csv_rows(table, file)
            else:
                yield from _txt_rows(table, file)


def _txt_rows(table: SourceSettings, file: IO[str]) -> Rows:
    path, first = table.local_path, file.readline(1000)
    file.seek(0)
    require(not first.startswith('{"'), f"{path} holds JSON. Name it .jsonl.")
    if any(header_score(table, first.split(mark)) == 2 for mark in "\t;,"):
        return csv_rows(table, file)
    require(
        "\t" not in first.strip(),
        f"{path} has tabs and no header, so its labels could end up in the questions. Name it "
        ".tsv and set `header`, or replace the tabs if each line is one question.",
    )
    lines = enumerate(text_lines(path, file), 1)
    return (RawRow(f"line {n}", {"question": line}) for n, line in lines if line.strip())


def _parquet_rows(path: Path) -> Rows:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield from numbered(_arrow_rows(file.iter_batches(_BATCH)))
    except (OSError, ValueError) as error:
        raise CohortError(f"{path} is not a Parquet file: {first_line(error)}") from None


def _loaded_rows(location: str, split: str | None, config: str | None) -> Rows:
    import datasets

    saved = any((Path(location) / name).is_file() for name in ("state.json", "dataset_dict.json"))
    try:
        loaded = (
            datasets.load_from_disk(location) if saved else datasets.load_dataset(location, config)
        )
    except Exception as error:  # The readers and the hub client raise many types of error.
        raise CohortError(
            f"Cannot load the data set '{location}'. It must be a file, a folder or a hub id that "
            f"this machine can reach, with `config` if it has several. ({first_line(error)})"
        ) from None
    if not isinstance(loaded, datasets.DatasetDict):
        require(split is None, f"{location} has no splits. Remove `split`.")
        return dataset_rows(loaded)
    # Guessing a split could train on a test set, or validate on the training set.
    require(
        split or len(loaded) == 1,
        f"{location} has the splits {', '.join(loaded)}. Name one, as in "
        f"{{path: {location}, split: train}}.",
    )
    split = split or next(iter(loaded))
    require(split in loaded, f"{location} has no split '{split}'. {suggest(split, loaded)}")
    return dataset_rows(loaded[split])


def dataset_rows(dataset: Any) -> Rows:
    """Read a `datasets.Dataset` through Arrow, so that images and audio are not decoded."""
    return numbered(_arrow_rows(dataset.with_format("arrow").iter(batch_size=_BATCH)))


def _arrow_rows(batches: Any) -> Iterator[dict[str, Any]]:
    for batch in batches:
        chats = [field.name for field in batch.schema if "arguments: struct" in str(field.type)]
        for row in batch.to_pylist():
            for name in chats:
                row[name] = _unpadded(row[name])
            yield row


def _unpadded(value: Any, is_argument: bool = False) -> Any:
    """Drop the None arguments that Arrow adds to a tool call to give all calls the same keys."""
    if isinstance(value, list):
        return [_unpadded(item, is_argument) for item in value]
    if isinstance(value, dict):
        kept = {key: item for key, item in value.items() if item is not None or not is_argument}
        return {key: _unpadded(x, is_argument or key == "arguments") for key, x in kept.items()}
    return value
