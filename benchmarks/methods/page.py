"""The table of claims in docs/results.md, and the tables of scores that the command prints."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from benchmarks.methods.design import UNTRAINED, Measure, gain
from benchmarks.methods.experiments import RETIRED_CLAIMS, SECTIONS
from benchmarks.methods.score_table import ScoreTable
from lightning_cohort.core.files import replacing
from lightning_cohort.evaluation.differences import NO_VERDICT, UNCLEAR, Gain, verdicts
from lightning_cohort.evaluation.intervals import Estimate
from lightning_cohort.evaluation.scales import scale_of
from lightning_cohort.evaluation.text_tables import format_estimate, format_gain

_START, _END = "<!-- claims -->", "<!-- /claims -->"
_NEVER_CLEAR = Gain(0.0, (), scale_of("accuracy", [], {}), seeds=2, is_between_arms=False)


def rebuilt(text: str, tables: Sequence[ScoreTable]) -> str:
    """The text with a new table between its two marks. The prose is left alone."""
    block = f"{_START}\n\n{_claims(tables)}\n{_END}"
    text, count = re.subn(f"{_START}.*?{_END}", lambda _: block, text, flags=re.DOTALL)
    return text if count else f"{text}\n{block}\n"


def details(table: ScoreTable) -> str:
    return f"## {table.experiment.name}\n\n{_scores(table)}\n{_conditions(table)}"


def update(page: Path, tables: Sequence[ScoreTable]) -> None:
    text = rebuilt(page.read_text(encoding="utf-8") if page.exists() else "", tables)
    with replacing(page) as draft:
        draft.write_text(text, encoding="utf-8")


def _claims(tables: Sequence[ScoreTable]) -> str:
    """The claims whose conditions held are judged together, as one table of `compare` is.

    Each retired claim counts as one that is never clear, which is the strictest that it could be.
    """
    complete = list(filter(_is_complete, tables))
    claims = [(table, claim) for table in complete for claim in table.experiment.claims]
    gains = [table.gain(claim.measure) for table, claim in claims]
    tested = [x if _is_test(table) else None for (table, _), x in zip(claims, gains, strict=True)]
    judged = verdicts(tested + [_NEVER_CLEAR] * RETIRED_CLAIMS)[: len(claims)]
    rows = {table: list(_judged_alone(table)) for table in complete}
    for (table, claim), found, verdict in zip(claims, gains, judged, strict=True):
        rows[table].append((claim.text, format_gain(found), _result(found, verdict)))
    links = {x.name: f"[{x.name}](#{anchor})" for anchor, each in SECTIONS.items() for x in each}
    return _markdown(
        ["experiment", "claim", "difference", "verdict"],
        ([links[table.experiment.name], *row] for table in complete for row in rows[table]),
        padding="",
    )


def _is_test(table: ScoreTable) -> bool:
    conditions = table.experiment.conditions
    return all((found := table.estimate(c.measure)) and c.holds(found) for c in conditions)


def _judged_alone(table: ScoreTable) -> Iterator[tuple[str, str, str]]:
    """The rows that Holm's method leaves out: conditions, targets and observations."""
    experiment = table.experiment
    for kind, bars in (("condition", experiment.conditions), ("target", experiment.targets)):
        for bar in bars:
            if bar.row and (found := table.estimate(bar.measure)):
                outcome = "held" if bar.holds(found) else "failed"
                yield bar.row, _measured(bar.measure, found), f"{kind} {outcome}"
    for seen in experiment.observations:
        yield seen.text, format_gain(table.gain(seen.measure)), "observed"


def _is_complete(table: ScoreTable) -> bool:
    """No claim is judged on a part of its seeds."""
    planned = table.experiment
    wanted = {(arm, str(seed)) for seed in range(planned.seeds) for arm in planned.arms}
    return wanted | {(UNTRAINED, "0")} <= {row[:2] for row in table.rows}


def _result(found: Gain | None, verdict: str) -> str:
    if not found or verdict in ("", NO_VERDICT, UNCLEAR):
        return verdict or NO_VERDICT
    return "**supported**" if found.mean > 0 else "**contradicted**"


def _scores(table: ScoreTable) -> str:
    experiment, rows = table.experiment, []
    title, first = next(iter(experiment.columns.items()))
    for team in experiment.teams:
        for arm in (UNTRAINED, *experiment.arms):
            name = f"{arm}/{team}"
            if seeds := table.of(name, first):
                found = (table.of(name, score) for score in experiment.columns.values())
                means = [f"{fmean(float(r.mean) for r in x):.3f}" if x else "" for x in found]
                gained = None if arm == UNTRAINED else table.estimate(gain(name, first))
                each = " ".join(f"{float(row.mean):.2f}" for row in seeds) if len(seeds) > 1 else ""
                rows.append(
                    [team, arm, str(len(seeds)), *means, format_estimate(gained, "+"), each]
                )
    header = ["policy", "arm", "seeds", *experiment.columns, f"gain in {title}", f"{title} by seed"]
    return _markdown(header, rows)


def _conditions(table: ScoreTable) -> str:
    rows = [
        [c.text, _measured(c.measure, found), "held" if c.holds(found) else "**failed**"]
        for c in (*table.experiment.conditions, *table.experiment.targets)
        if (found := table.estimate(c.measure))
    ]
    title = "condition or target" if table.experiment.targets else "condition"
    return _markdown([title, "measured", ""], rows)


def _measured(measure: Measure, found: Estimate) -> str:
    if measure.score.set == "train":
        return "{:.3f}, with seeds from {:.3f} to {:.3f}".format(*found)
    return format_estimate(found, "+" if measure.minus else "")


def _markdown(header: list[str], rows: Iterable[list[str]], padding: str = " ") -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"|{'|'.join(padding + cell + padding for cell in row)}|\n" for row in lines)
