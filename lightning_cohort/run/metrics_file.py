"""Read metrics.csv."""

from pathlib import Path

from lightning_cohort.run.metrics_table import read_table


def read_metrics(path: Path) -> dict[int, dict[str, float]]:
    return read_table(path) | read_table(journal_of(path))


def journal_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.journal")
