"""metrics.csv: one row per step, however often the run is resumed."""

import csv
import io
import os
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lightning_cohort.core.files import remove, replacing, writing
from lightning_cohort.run.metrics_file import journal_of, read_metrics


class MetricsFile(Logger):
    """Lightning's CSV logger would erase the file on resume. This one keeps it up to `step`.

    A new step is appended. A change to a row, such as its validation, rewrites the file from that
    row on, with a copy of those rows in a journal in case the process is killed meanwhile. Only a
    new column rewrites the whole file.
    """

    name = version = ""

    def __init__(self, path: Path, step: int) -> None:
        super().__init__()
        self._path = path
        self.rows = {n: row for n, row in read_metrics(path).items() if n <= step}
        self._columns = {key for row in self.rows.values() for key in row}
        self._steps = sorted(self.rows)
        self._offsets: list[int] = []  # Where each row of the file begins, and where the file ends.
        if path.exists() or journal_of(path).exists():
            self._write(0)

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        step = step or 0
        index = bisect_left(self._steps, step)
        if step not in self.rows:
            self._steps.insert(index, step)
        self.rows.setdefault(step, {}).update(metrics)
        has_new_column = not self._columns.issuperset(metrics)
        self._columns.update(metrics)
        self._write(0 if has_new_column else index)

    @rank_zero_only
    def _write(self, first: int) -> None:
        """Write the rows from index `first` on, or all rows if another program saved the file."""
        path, journal, columns = self._path, journal_of(self._path), sorted(self._columns)
        if not (path.is_file() and self._offsets[-1:] == [path.stat().st_size]):
            first = 0
        header = _line(["step", *columns])
        lines = [self._row(step, columns) for step in self._steps[first:]]
        if first == 0:
            with replacing(path) as draft:
                draft.write_bytes(b"".join([header, *lines]))
            self._offsets = [len(header)]
        else:
            if self._offsets[first] < self._offsets[-1]:
                with replacing(journal) as draft:
                    draft.write_bytes(b"".join([header, *lines]))
            with writing(path), path.open("ab") as file:
                file.truncate(self._offsets[first])
                file.writelines(lines)
                file.flush()
                os.fsync(file.fileno())
            del self._offsets[first + 1 :]
        remove(journal)
        for line in lines:
            self._offsets.append(self._offsets[-1] + len(line))

    def _row(self, step: int, columns: list[str]) -> bytes:
        row = self.rows[step]
        return _line([step, *(f"{row[key]:.7g}" if key in row else "" for key in columns)])


def _line(cells: Iterable[object]) -> bytes:
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue().encode()
