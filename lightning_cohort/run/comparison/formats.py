"""A comparison as text for the console, Markdown, LaTeX or CSV. Names stay text in each."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from statistics import fmean

from lightning_cohort.evaluation.differences import verdict
from lightning_cohort.evaluation.intervals import Estimate
from lightning_cohort.evaluation.tables import aligned
from lightning_cohort.run.comparison.arms import Arm
from lightning_cohort.run.comparison.selection import VOTE
from lightning_cohort.run.comparison.table import Comparison, Row
from lightning_cohort.run.duration import format_duration

Table = list[list[str]]
"""Its first row is the header."""

_LATEX = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # At the start of a row, it would be read as an argument of the row before.
    "*": "{*}",
}


def format_estimate(estimate: Estimate | None, sign: str = "") -> str:
    if estimate is None:
        return ""
    low, high = (f"{value:{sign}.3f}" for value in (estimate.low, estimate.high))
    mean = f"{estimate.mean:{sign}z.3f}"
    return f"{mean} [{low}, {high}]" if math.isfinite(estimate.high) else mean


def format_verdict(difference: Estimate | None, *rows: Row | None) -> str:
    if difference is None:
        return ""
    is_single = any(row and row.seeds == 1 for row in rows) and verdict(difference) != "unclear"
    return verdict(difference) + " (one seed)" * is_single


def team_label(row: Row) -> str:
    return row.team + {"accuracy": "", VOTE: " (vote)"}.get(row.metric, f" ({row.metric})")


def score_name(rows: list[Row]) -> str:
    return "accuracy" if all(row.metric in ("accuracy", VOTE) for row in rows) else "score"


def views(rows: list[Row]) -> list[tuple[str, list[Row]]]:
    """The rows of each set and decoding, under a title."""
    found: dict[tuple[str, str], list[Row]] = {}
    for row in rows:
        found.setdefault((row.set, row.decoding), []).append(row)
    return [(f"{name.removeprefix('bench/')}, {way}", own) for (name, way), own in found.items()]


def without_empty_columns(table: Table) -> Table:
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*columns, strict=True)]


def tables(result: Comparison) -> Iterator[tuple[str, Table]]:
    baseline = result.arms[0].name
    for title, rows in views(result.rows):
        header = ["arm", "policy", "seeds", score_name(rows), "gain over its start", "so it is"]
        cells = [
            [
                *(row.arm.name, team_label(row), str(row.seeds), format_estimate(row.score)),
                *(format_estimate(row.gain, "+"), format_verdict(row.gain, row)),
                *(
                    format_estimate(row.difference, "+"),
                    format_verdict(row.difference, row, row.versus),
                ),
            ]
            for row in rows
        ]
        table = [[*header, f"minus {baseline}", "verdict"], *cells]
        yield f"{title}, with 95% intervals", without_empty_columns(table)
    yield "The cost of training one run", cost_table(result)


def cost_table(result: Comparison) -> Table:
    table = [["arm", "steps", "sampled tokens", "time"]]
    for arm in result.arms:
        steps, tokens, seconds = _costs(arm)
        cells = [f"{value:,.0f}" * math.isfinite(value) for value in (steps, tokens)]
        table.append([arm.name, *cells, format_duration(seconds) if seconds > 0 else ""])
    return without_empty_columns(table)


def _costs(arm: Arm) -> list[float]:
    costs = [(max(r.metrics), r.total("train/tokens"), r.total("time/step")) for r in arm.runs]
    return [*map(fmean, zip(*costs, strict=True))]


def as_text(result: Comparison) -> str:
    parts = [f"{title}\n{aligned(_escaped(table, _printable))}" for title, table in tables(result)]
    return "\n\n".join([*parts, "\n".join(map(_printable, result.notes))]).strip() + "\n"


def as_markdown(result: Comparison) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_<>|&~$]|\](?=[(\[:])|^[#>-](?= )", r"\\\g<0>", _printable(text))

    parts = []
    for title, table in tables(result):
        header, *rows = _escaped(table, escape)
        lines = (f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])
        parts += [f"**{escape(title)}**", "\n".join(lines)]
    return "\n\n".join([*parts, *map(escape, result.notes)]) + "\n"


def as_latex(result: Comparison) -> str:
    """It needs no package."""

    def escape(text: str) -> str:
        return _printable(text).translate(str.maketrans(_LATEX))

    parts = []
    for title, table in tables(result):
        header, *rows = (" & ".join(row) + r" \\" for row in _escaped(table, escape))
        opening = r"\begin{tabular}{" + "l" * len(table[0]) + "}"
        lines = [r"\begin{table}", rf"\caption{{{escape(title)}}}", opening, header, r"\hline"]
        parts.append("\n".join([*lines, *rows, r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join([*parts, *map(escape, result.notes)]) + "\n"


def as_csv(result: Comparison) -> str:
    """A row for each set, decoding, arm and team, with numbers in columns of their own."""
    ends, empty = ("", "_low", "_high"), (math.nan,) * 3
    writer = csv.writer(text := io.StringIO())
    writer.writerow(
        [
            *("set", "decoding", "arm", "team", "metric", "baseline"),
            *("gain_verdict", "difference_verdict", "seeds", "steps", "tokens", "seconds"),
            *(name + end for name in ("score", "start", "gain", "difference") for end in ends),
        ]
    )
    for row in result.rows:
        versus = row.versus.arm.name if row.versus else ""
        names = [row.set.removeprefix("bench/"), row.decoding, row.arm.name, row.team, row.metric]
        verdicts = format_verdict(row.gain, row), format_verdict(row.difference, row, row.versus)
        estimates = row.score, row.start, row.gain, row.difference
        numbers = [row.seeds, *_costs(row.arm), *(x for each in estimates for x in each or empty)]
        # A spreadsheet would run a text that opens like a formula.
        texts = (re.sub(r"^(?=\s*[=+@-])", "'", name) for name in (*names, versus))
        writer.writerow(
            [*texts, *verdicts, *("" if math.isnan(x) else f"{x:.10g}" for x in numbers)]
        )
    return text.getvalue()


FORMATS = {".txt": as_text, ".md": as_markdown, ".tex": as_latex, ".csv": as_csv}


def _escaped(table: Table, escape: Callable[[str], str]) -> Table:
    return [[*map(escape, row)] for row in table]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
