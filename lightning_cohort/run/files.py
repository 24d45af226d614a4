"""Read a run's files, and append to its logs. A log is a JSONL file whose lines have a `step`."""

import csv
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.files import replacing, writing

_PARSING_ERRORS = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError),
    *(csv.Error, yaml.YAMLError),
)


@contextmanager
def reading(place: Path | str, fix: str) -> Iterator[None]:
    """Turn a failure to read or parse in the block into an error that names `place` and the fix."""
    try:
        yield
    except OSError as error:
        raise CohortError(f"Cannot read {place}: {error.strerror}. {fix}") from None
    except _PARSING_ERRORS:
        raise CohortError(f"{place} is damaged. {fix}") from None


def read_log(path: Path, kind: type) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's step, and its other values as `kind`. A line counts once it has its newline."""
    with reading(path, "Remove it."):
        lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    for number, line in enumerate(lines, 1):
        with reading(f"{path}, line {number}", "Remove that line."):
            values = json.loads(line)
            step = int(values.pop("step"))
            values = {key: kind(value) for key, value in values.items()}
        yield step, values


def start_log(path: Path, entries: Iterable[tuple[int, Mapping[str, Any]]]) -> None:
    """Replace the log by these entries, in one atomic rename."""
    with replacing(path) as draft, draft.open("w") as file:
        file.writelines(_line(step, values) for step, values in entries)


def append_to_log(path: Path, step: int, values: Mapping[str, Any]) -> None:
    with writing(path), path.open("a") as file:
        file.write(_line(step, values))
        file.flush()
        os.fsync(file.fileno())


def _line(step: int, values: Mapping[str, Any]) -> str:
    return json.dumps({"step": step, **values}) + "\n"
