"""The logger that writes metrics.jsonl, and metrics.csv for people to read."""

import csv
import io
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.files import replacing, writing
from lightning_cohort.run.files import append_to_log, start_log
from lightning_cohort.run.metrics_file import read_metrics, record_of


class MetricsFile(Logger):
    """Keeps the run's metrics up to `step`, where Lightning's CSVLogger would erase them on resume.

    Each `log_metrics` appends a line to both files. `finalize` merges the CSV's lines by step.
    """

    name = version = ""

    def __init__(self, path: Path, step: int) -> None:
        super().__init__()
        self._csv, self._record = path, record_of(path)
        self.rows = {n: row for n, row in read_metrics(path).items() if n <= step}
        self._columns = sorted({key for row in self.rows.values() for key in row})
        self._start()

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """Do nothing: config.yaml has the hyperparameters."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.setdefault(step or 0, {}).update(metrics)
        self._columns = sorted({*self._columns, *metrics})
        self._append(step or 0, metrics)

    @rank_zero_only
    def finalize(self, status: str) -> None:
        with suppress(CohortError):  # A full disk must not hide the error that ended the run.
            self._write_csv()

    @rank_zero_only
    def _start(self) -> None:
        start_log(self._record, self.rows.items())
        self._write_csv()

    @rank_zero_only
    def _append(self, step: int, metrics: Mapping[str, float]) -> None:
        append_to_log(self._record, step, {key: float(f"{x:.7g}") for key, x in metrics.items()})
        with writing(self._csv), self._csv.open("ab+") as file:
            file.seek(0)
            if file.readline() == self._header():
                file.write(self._row(step, metrics))
                return
        self._write_csv()  # There is a new column, or another program saved the file.

    def _write_csv(self) -> None:
        with replacing(self._csv) as draft, draft.open("wb") as file:
            file.write(self._header())
            file.writelines(self._row(step, self.rows[step]) for step in sorted(self.rows))

    def _header(self) -> bytes:
        return _line(["step", *self._columns])

    def _row(self, step: int, row: Mapping[str, float]) -> bytes:
        return _line([step, *(f"{row[key]:.7g}" if key in row else "" for key in self._columns)])


def _line(cells: Iterable[object]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerow(cells)
    return text.getvalue().encode()
