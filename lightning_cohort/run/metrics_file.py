"""Read a run's metrics from metrics.jsonl, the record from which metrics.csv is written."""

from pathlib import Path

from lightning_cohort.run.files import read_log
from lightning_cohort.run.migrate.folders import csv_metrics


def read_metrics(csv_path: Path) -> dict[int, dict[str, float]]:
    """A row for each step, in order, of the run that has this metrics.csv."""
    record = record_of(csv_path)
    entries = read_log(record, float) if record.exists() else csv_metrics(csv_path)
    rows: dict[int, dict[str, float]] = {}
    for step, values in entries:
        rows.setdefault(step, {}).update(values)
    return {step: dict(sorted(rows[step].items())) for step in sorted(rows)}


def record_of(csv_path: Path) -> Path:
    return csv_path.with_suffix(".jsonl")
