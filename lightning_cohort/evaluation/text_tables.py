"""Scores, gains and verdicts as text."""

import math
from collections.abc import Iterable, Mapping, Sequence

from lightning_cohort.evaluation.differences import NO_VERDICT, UNCLEAR, Gain
from lightning_cohort.evaluation.intervals import Estimate

Table = list[list[str]]
"""Rows of cells. The first row is the header."""


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def markdown(table: Table) -> str:
    header, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def without_empty_columns(table: Table) -> Table:
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def format_estimate(estimate: Estimate | None, sign: str = "", digits: int = 3) -> str:
    """Format as "mean [low, high]", with more digits if the interval would round to no width."""
    if estimate is None:
        return ""
    while digits < 9 and round(estimate.low, digits) == round(estimate.high, digits):
        digits += 1
    low, high = (f"{value:{sign}.{digits}f}" for value in (estimate.low, estimate.high))
    mean = f"{estimate.mean:{sign}z.{digits}f}"
    return f"{mean} [{low}, {high}]" if math.isfinite(estimate.high) else mean


def format_gain(gain: Gain | None) -> str:
    return format_estimate(gain.estimate, "+") if gain else ""


def verdict_notes(judged: Sequence[tuple[Gain | None, str]]) -> list[str]:
    """What a reader needs in order to understand these verdicts."""
    notes = []
    if any(gain and verdict == UNCLEAR and gain.is_clear(1) for gain, verdict in judged):
        notes.append(
            "A verdict allows for the number of comparisons, and an interval does not. So a "
            "difference can be unclear though its interval excludes 0."
        )
    if any(gain and gain.is_partial for gain, _ in judged):
        notes.append(
            "Some scores exist for only some of the problems. Their gain is over the problems "
            "that have them on both sides, so it need not be the difference of the two means."
        )
    if any(verdict.endswith("(one seed)") for _, verdict in judged):
        notes.append("A gain with one seed is that run's. Another seed may not repeat it.")
    if any(verdict.startswith("better") for _, verdict in judged):
        notes.append(
            "A gain holds for the prompt and token limit that were used. With others, the "
            "untrained model may score higher."
        )
    if any(verdict == NO_VERDICT for _, verdict in judged):
        notes.append(
            "Two arms get no verdict while either has only one seed, since that seed's luck is "
            "unknown. Their interval covers the choice of problems alone."
        )
    return notes


def _cell(metrics: Mapping[str, float], key: str) -> str:
    if key not in metrics:
        return "unknown"
    return format_estimate(Estimate(*(metrics[key + end] for end in ("", "_low", "_high"))))


def by_score(
    prefix: str, validations: Mapping[str, Mapping[str, float]], teams: Iterable[str]
) -> Table:
    """Logged metrics, with a row for each score of each team and a column for each validation."""
    rows = [["policy", "score", *validations]]
    for team in teams:
        start = f"{prefix}/{team}/"
        keys = {
            k for m in validations.values() for k in m if k.startswith(start) and f"{k}_low" in m
        }
        for key in sorted(keys):
            rows.append([team, key[len(start) :], *(_cell(m, key) for m in validations.values())])
    return rows
