"""Rows from files, folders and the hub, each with a name for the place it came from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, first_line, require, suggest
from lightning_cohort.data.text_files import (
    Rows,
    json_rows,
    numbered,
    opened,
    plain_rows,
    table_rows,
)

_FORMATS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
_BATCH = 256


def read_rows(
    location: str,
    split: str | None,
    config: str | None,
    header_score: Callable[[list[str]], int],
    header: list[str] | None,
) -> Rows:
    """Yield (place, row). A place such as "line 3" is what an error should name."""
    path = Path(location).expanduser()
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    is_csv = suffix in (".csv", ".tsv")
    require(is_csv or not header, f"{location} is no .csv or .tsv file. Remove `header`.")
    if not path.is_file():
        looks_local = suffix in _FORMATS or location.startswith(("/", ".", "~"))
        require(path.is_dir() or not looks_local, f"{location} does not exist. Check the path.")
        yield from _dataset_rows(str(path) if path.is_dir() else location, split, config)
        return
    require(suffix in _FORMATS, f"{location}: a data file must end in {', '.join(_FORMATS)}.")
    require(not (split or config), f"{location} is one file. Remove `split` and `config`.")
    if suffix == ".parquet":
        yield from _parquet_rows(path)
        return
    with opened(path) as file:
        if suffix == ".txt":
            first = file.readline(1000)
            file.seek(0)
            require(not first.startswith('{"'), f"{path} holds JSON. Name it .jsonl.")
            is_table = any(header_score(first.split(mark)) == 2 for mark in "\t;,")
            if "\t" in first.strip() and not is_table:
                warn(f"{path} has tabs, and no header. Each whole line is taken as a question.")
            yield from table_rows(path, file, header_score) if is_table else plain_rows(path, file)
        elif is_csv:
            yield from table_rows(path, file, header_score, header)
        else:
            yield from json_rows(path, file, header_score)


def _parquet_rows(path: Path) -> Rows:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield from _arrow_rows(file.iter_batches(_BATCH))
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
        return _all_rows(loaded)
    # Guessing a split could train on a test set, or validate on the training set.
    require(
        split or len(loaded) == 1,
        f"{location} has the splits {', '.join(loaded)}. Name one, as in "
        f"{{path: {location}, split: train}}.",
    )
    split = split or next(iter(loaded))
    require(split in loaded, f"{location} has no split '{split}'. {suggest(split, loaded)}")
    return _all_rows(loaded[split])


def _all_rows(dataset: Any) -> Rows:
    # Through Arrow, so that image and audio columns are not decoded.
    return _arrow_rows(dataset.with_format("arrow").iter(batch_size=_BATCH))


def _arrow_rows(batches: Any) -> Rows:
    return numbered(row for batch in batches for row in batch.to_pylist())
