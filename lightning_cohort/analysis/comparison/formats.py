"""A comparison as text for the console, Markdown, LaTeX or CSV. Each format escapes the names."""

import csv
import io
import math
import re
from collections.abc import Callable, Iterator
from statistics import fmean
from typing import Any

from lightning_cohort.analysis.comparison.arms import Arm
from lightning_cohort.analysis.comparison.leaders import who_leads
from lightning_cohort.analysis.comparison.rows import Row
from lightning_cohort.analysis.comparison.table import Comparison, problems_of, row_notes
from lightning_cohort.analysis.phrases import counted
from lightning_cohort.core.console import format_duration
from lightning_cohort.evaluation.decoding import VOTE
from lightning_cohort.evaluation.intervals import Estimate
from lightning_cohort.evaluation.text_tables import (
    Table,
    aligned,
    format_estimate,
    format_gain,
    markdown,
    without_empty_columns,
)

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


def team_label(row: Row) -> str:
    return row.team if row.metric in ("accuracy", VOTE) else f"{row.team} ({row.metric})"


def seed_count(arm: Arm) -> str:
    others = f" (+{len(arm.unfinished)} failed or unfinished)" if arm.unfinished else ""
    return f"{len(arm.runs)}{others}"


def score_name(rows: list[Row]) -> str:
    return "accuracy" if all(row.metric in ("accuracy", VOTE) for row in rows) else "score"


def views(rows: list[Row], val: str = "val") -> list[tuple[str, list[Row]]]:
    """The rows of each set, under a title. Greedy and sampled validations are kept apart."""
    found: dict[tuple[str, int, str, str], list[Row]] = {}
    for row in rows:
        key = row.set, len(row.source.clusters), row.source.mode, str(problems_of(row.source))
        found.setdefault(key, []).append(row)
    titled = []
    for (name, count, mode, problems), own in found.items():
        shown = val if name == "val" else name.removeprefix("bench/")
        namesakes = [*dict.fromkeys(key[3] for key in found if key[:2] == (name, count))]
        if len(namesakes) > 1:
            shown += f" (set {namesakes.index(problems) + 1} of {len(namesakes)})"
        title = f"{shown}, {counted(count, 'problem')}"
        has_both = len({key[2] for key in found if key[0] == name}) > 1
        titled.append((f"{title}, {mode}" if has_both else title, own))
    return titled


def tables(result: Comparison) -> Iterator[tuple[str, Table]]:
    baseline = result.arms[0].name
    for title, rows in views(result.rows):
        header = ["arm", "policy", "seeds", "decoding", score_name(rows)]
        table = [[*header, "gain over its start", "so it is", f"minus {baseline}", "verdict"]]
        for row in rows:
            names = row.arm.name, team_label(row), seed_count(row.arm), str(row.decoding)
            gain = format_gain(row.gain), row.gain_verdict
            difference = format_gain(row.difference), row.difference_verdict
            table.append([*names, format_estimate(row.score), *gain, *difference])
        table += [[arm.name, "", seed_count(arm), *[""] * 6] for arm in result.failed]
        yield f"{title}, with 95% intervals", without_empty_columns(table)
        if any(row.seeds > 1 for row in rows):
            yield f"{title}: each seed's {score_name(rows)}", _seed_table(rows)
    yield "The cost of training one run", cost_table(result)


def _seed_table(rows: list[Row]) -> Table:
    """Each seed's own score, so that the mean cannot hide a collapsed seed."""
    seeds = sorted({seed for row in rows for seed in row.values})
    table = [["arm", "policy", "decoding", *(f"seed {seed}" for seed in seeds)]]
    for row in rows:
        scores = {seed: f"{score:.3f}" for seed, score in row.seed_scores.items()}
        own = {run.seed: "unfinished" for run in row.arm.unfinished} | scores
        names = row.arm.name, team_label(row), str(row.decoding)
        table.append([*names, *(own.get(seed, "") for seed in seeds)])
    return table


def leaders(result: Comparison, val: str = "val") -> list[str]:
    """For each set, which arm leads."""
    found = ((title, who_leads(rows)) for title, rows in views(result.rows, val))
    return [f"{title}: {text}" for title, text in found if text]


def notes(result: Comparison) -> list[str]:
    return [*leaders(result), *row_notes(result.rows), *result.notes]


def cost_table(result: Comparison) -> Table:
    table = [["arm", "steps", "sampled tokens", "time"]]
    for arm in result.arms:
        steps, tokens, seconds = _costs(arm)
        cells = [f"{value:,.0f}" if math.isfinite(value) else "" for value in (steps, tokens)]
        table.append([arm.name, *cells, format_duration(seconds) if seconds > 0 else ""])
    return without_empty_columns(table)


def _costs(arm: Arm) -> list[float]:
    costs = [(r.last_step, r.total("train/tokens"), r.total("time/step")) for r in arm.runs]
    return [*map(fmean, zip(*costs, strict=True))]


def as_text(result: Comparison) -> str:
    parts = [f"{title}\n{aligned(_escaped(table, _printable))}" for title, table in tables(result)]
    return "\n\n".join([*parts, "\n".join(map(_printable, notes(result)))]).strip() + "\n"


def as_markdown(result: Comparison) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_<>|&~$]|\](?=[(\[:])|^[#>-](?= )", r"\\\g<0>", _printable(text))

    parts = []
    for title, table in tables(result):
        parts += [f"**{escape(title)}**", markdown(_escaped(table, escape))]
    return "\n\n".join([*parts, *map(escape, notes(result))]) + "\n"


def as_latex(result: Comparison) -> str:
    """Render LaTeX tables that need no extra package."""

    def escape(text: str) -> str:
        return _printable(text).translate(str.maketrans(_LATEX))

    parts = []
    for title, table in tables(result):
        header, *rows = (" & ".join(row) + r" \\" for row in _escaped(table, escape))
        opening = r"\begin{tabular}{" + "l" * len(table[0]) + "}"
        lines = [r"\begin{table}", rf"\caption{{{escape(title)}}}", opening, header, r"\hline"]
        parts.append("\n".join([*lines, *rows, r"\end{tabular}", r"\end{table}"]))
    return "\n\n".join([*parts, *map(escape, notes(result))]) + "\n"


def as_csv(result: Comparison) -> str:
    """A row for each set, decoding, arm and team, with numbers in columns of their own."""
    records = [*map(_csv_record, result.rows)]
    records += [{"arm": x.name, "seeds": 0, "unfinished": len(x.unfinished)} for x in result.failed]
    writer = csv.DictWriter(text := io.StringIO(), list(records[0]))
    writer.writeheader()
    writer.writerows({key: _csv_cell(value) for key, value in each.items()} for each in records)
    return text.getvalue()


def _csv_record(row: Row) -> dict[str, Any]:
    return {
        "set": row.set.removeprefix("bench/"),
        "decoding": "sampled" if row.decoding.temperature else "greedy",
        "arm": row.arm.name,
        "team": row.team,
        "metric": row.metric,
        "baseline": row.versus.arm.name if row.versus else "",
        "gain_verdict": row.gain_verdict,
        "difference_verdict": row.difference_verdict,
        "seeds": row.seeds,
        **dict(zip(("steps", "tokens", "seconds"), _costs(row.arm), strict=True)),
        **_csv_estimate("score", row.score),
        **_csv_estimate("start", row.start),
        **_csv_estimate("gain", row.gain.estimate if row.gain else None),
        **_csv_estimate("difference", row.difference.estimate if row.difference else None),
        "decoded_as": str(row.decoding),
        "problems": len(row.source.clusters),
        "seed_scores": " ".join(f"{seed}={x:.4g}" for seed, x in row.seed_scores.items()),
        "unfinished": len(row.arm.unfinished),
        "caveats": " ".join(row.caveats),
    }


def _csv_estimate(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or ("", "", ""), strict=True))


def _csv_cell(value: str | float) -> str:
    if isinstance(value, str):  # A spreadsheet would run a text that opens like a formula.
        return re.sub(r"^(?=\s*[=+@-])", "'", value)
    return "" if math.isnan(value) else f"{value:.10g}"


FORMATS = {".txt": as_text, ".md": as_markdown, ".tex": as_latex, ".csv": as_csv}


def _escaped(table: Table, escape: Callable[[str], str]) -> Table:
    return [[*map(escape, row)] for row in table]


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
