"""metrics.csv: one row per step, however often the run is resumed."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from lightning_cohort.core.files import replacing


class MetricsFile(Logger):
    """Lightning's CSV logger would erase the file on resume. This one keeps it up to `step`."""

    name = version = ""

    def __init__(self, path: Path, step: int) -> None:
        super().__init__()
        self._path = path
        self.rows = {n: row for n, row in read_metrics(path).items() if n <= step}
        if path.exists():
            self._write()

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.setdefault(step or 0, {}).update(metrics)
        self._write()

    @rank_zero_only
    def _write(self) -> None:
        columns = sorted({key for row in self.rows.values() for key in row})
        with replacing(self._path) as draft, draft.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, ["step", *columns])
            writer.writeheader()
            for step, row in sorted(self.rows.items()):
                writer.writerow({"step": step} | {key: f"{v:.7g}" for key, v in row.items()})


def read_metrics(path: Path) -> dict[int, dict[str, float]]:
    if not path.exists():
        return {}
    with path.open(newline="", encoding="utf-8") as file:
        return {
            int(row["step"]): {key: float(v) for key, v in row.items() if v and key != "step"}
            for row in csv.DictReader(file)
        }
