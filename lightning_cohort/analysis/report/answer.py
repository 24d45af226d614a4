"""What a report opens with: whether training helped, and how the arms compare."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from lightning_cohort.analysis.comparison import formats
from lightning_cohort.analysis.comparison.arms import Arm, differing_keys, format_setting, plain_key
from lightning_cohort.analysis.comparison.formats import seed_count, team_label
from lightning_cohort.analysis.comparison.rows import Row
from lightning_cohort.analysis.comparison.runs import Run
from lightning_cohort.analysis.comparison.table import Comparison, compare, judge, row_notes
from lightning_cohort.analysis.recommendation import deployment_advice
from lightning_cohort.analysis.report.changes import GAINED, LOST, Changes, changes_of
from lightning_cohort.analysis.summary import run_summary
from lightning_cohort.core.errors import CohortError
from lightning_cohort.evaluation.caveats import unproven_caveat
from lightning_cohort.evaluation.scales import LOSS
from lightning_cohort.evaluation.text_tables import (
    format_estimate,
    format_gain,
    without_empty_columns,
)
from lightning_cohort.run.folder import validated

Part = dict[str, Any]
"""A `title` with a `table`, or else a `lead`, a `text` or a `warning`.

A table's cell is a text, or a list of links to "What changed".
"""

_VAL = "Held out"


def answer_and_comparison(
    shown: Sequence[Arm], compared: Sequence[Arm]
) -> tuple[list[Part], list[Part], list[Changes]]:
    """What each of the arms `shown` gained, how those `compared` differ, and on which problems.

    Both share one multiple-comparison correction, as in `compare`.
    """
    rows, unpaired = _gain_rows(shown)
    beside = _val_beside_benchmarks(shown, rows)
    finished = [arm for arm in compared if arm.runs]
    result, refusal = None, []
    if len(finished) > 1:
        try:
            result = compare(compared)
        except CohortError as error:
            refusal = [{"warning": str(error)}]
    judge(rows, result.rows if result else [])
    judge(beside, [])
    rows = beside + rows
    parts = _leaders(result, rows) if result else []
    changes: list[Changes] = []
    for title, own in formats.views(rows, _VAL):
        found = [changes_of(row, _row_name(row, title, len(shown) > 1)) for row in own]
        parts.append({"title": title, "table": _gains(own, found, len(shown) > 1)})
        changes += filter(None, found)
    if any(len(each.runs) > 1 for each in changes):
        parts.append({"text": "The problems that changed are added up over an arm's seeds."})
    parts += _notes(rows)
    parts += _rollbacks([run for arm in shown for run in arm.runs])
    parts += _without_labels(rows)
    parts += [part for arm in shown for part in _what_to_deploy(arm, len(shown) > 1)]
    differences = _differences(result, finished) if result else refusal + _recipes(finished)
    return parts + unpaired, differences, changes


def _leaders(result: Comparison, rows: Sequence[Row]) -> list[Part]:
    """Who leads. A sentence gives a leader's gain the verdict that it has in the table's `rows`."""
    verdicts = {(row.arm, row.team, id(row.source)): row.gain_verdict for row in rows}
    for row in result.rows:
        row.gain_verdict = verdicts.get((row.arm, row.team, id(row.source)), row.gain_verdict)
    return [{"lead": text} for text in formats.leaders(result, _VAL)]


def _without_labels(rows: Sequence[Row]) -> Iterator[Part]:
    for metric, plural in (("reward", "rewards"), (LOSS, "losses")):
        if count := sum(row.metric.startswith(metric) for row in rows):
            which = "These" if count == len(rows) else f"The scores marked ({metric})"
            yield {"warning": f"{which} are {plural}. With no labels, accuracy is unknown."}


def _row_name(row: Row, title: str, with_arm: bool) -> str:
    return " · ".join([row.arm.name] * with_arm + [team_label(row), title])


def _gain_rows(arms: Sequence[Arm]) -> tuple[list[Row], list[Part]]:
    """The rows of each arm's gains, and a run-by-run summary of each arm that `compare` refuses."""
    rows: list[Row] = []
    parts: list[Part] = []
    for arm in arms:
        try:
            rows += compare([arm]).rows
        except CohortError as error:
            parts += [part for run in arm.runs for part in _unpaired(run, str(error))]
    return rows, parts


def _val_beside_benchmarks(arms: Sequence[Arm], rows: Sequence[Row]) -> list[Row]:
    """`compare` leaves out data.val if there are benchmarks. As in `fit`, it is judged apart."""
    found: list[Row] = []
    for arm in arms:
        if (sets := {row.set for row in rows if row.arm is arm}) and "val" not in sets:
            with suppress(CohortError):  # A run may have benchmarks alone.
                found += compare([arm], sets=["val"]).rows
    return found


def _notes(rows: Sequence[Row]) -> list[Part]:
    caveats = tuple(caveat for row in rows for caveat in row.caveats)
    return [{"warning" if note.endswith(caveats) else "text": note} for note in row_notes(rows)]


def _rollbacks(runs: Sequence[Run]) -> Iterator[Part]:
    for run in runs:
        name = f"{run.path.parent.name}/{run.path.name}: " if len(runs) > 1 else ""
        yield from ({"warning": name + sentence} for sentence in run.folder.rollbacks())


def _what_to_deploy(arm: Arm, with_name: bool) -> Iterator[Part]:
    choices = [choice for run in arm.runs if (choice := deployment_advice(run.folder))]
    if not choices:
        return
    opening = f"To deploy from {arm.name}" if with_name else "To deploy"
    if len(arm.runs) == 1:
        advice = _in_words(str(choices[0]))
        yield {"lead": " ".join([f"{opening}: {advice}", *choices[0].scores.caveats])}
        return
    counts = Counter(choice.team for choice in choices).most_common()
    tally = ", ".join(f"{team} in {count}" for team, count in counts)
    advice = "A report on one run says how sure its choice is."
    yield {
        "lead": f"{opening}: the best in validation is {tally} of {len(choices)} seeds. {advice}"
    }


def unfinished(runs: Sequence[Run], is_alone: bool) -> list[Part]:
    steps = ", ".join(f"{run.path} (step {run.last_step})" for run in runs)
    text = f"These have failed or have not finished, and are compared with no other: {steps}."
    if is_alone:
        text = f"This run has failed or has not finished: {steps}."
    return [{"warning": text}] if runs else []


def _recipes(arms: Sequence[Arm]) -> list[Part]:
    if not (keys := differing_keys(arms)):
        return []
    rows = [[plain_key(key), *(format_setting(arm, key) for arm in arms)] for key in keys]
    header = ["setting", *(arm.name for arm in arms)]
    return [{"title": "How their recipes differ", "table": [header, *rows]}]


def _differences(result: Comparison, arms: Sequence[Arm]) -> list[Part]:
    parts: list[Part] = []
    for title, rows in formats.views(result.rows, _VAL):
        table = [["arm", "policy", "seeds", "decoding", "against", "difference", "verdict"]]
        for row in rows:
            if other := row.versus:
                names = row.arm.name, team_label(row), seed_count(row.arm), str(row.decoding)
                against = f"{other.arm.name}: {team_label(other)}"
                table.append([*names, against, format_gain(row.difference), row.difference_verdict])
        if len(table) > 1:
            parts.append({"title": title, "table": table})
    parts += _notes(result.rows) + [{"text": note} for note in result.notes]
    cost = {"title": "The cost of training one run", "table": formats.cost_table(result)}
    return [*parts, *_recipes(arms), cost]


def _gains(rows: list[Row], changes: list[Changes | None], with_arms: bool) -> list[list[Any]]:
    header = ["arm", "policy", "seeds", "decoding", f"{formats.score_name(rows)} before", "after"]
    header += ["gain, with its 95% interval", "verdict", "problems that changed"]
    table: list[list[Any]] = [[*header, "gain from answering more often", "after, by seed"]]
    with_seeds = with_arms or any(len(row.arm.all_runs) > 1 for row in rows)
    with_answering = any(round(row.from_answering or 0, 3) for row in rows)
    for row, changed in zip(rows, changes, strict=True):
        by_seed = (
            f"{seed}:\N{NO-BREAK SPACE}{score:.3f}" for seed, score in row.seed_scores.items()
        )
        answering = row.from_answering if with_answering else None
        table.append(
            [
                *(row.arm.name if with_arms else "", team_label(row)),
                *(seed_count(row.arm) if with_seeds else "", str(row.decoding)),
                *_before_and_after(row),
                *(format_gain(row.gain), row.gain_verdict, _links(changed) if changed else ""),
                "" if answering is None else f"{answering:+z.3f}",
                ", ".join(by_seed) if row.seeds > 1 and row.source.step else "",
            ]
        )
    return without_empty_columns(table)


def _before_and_after(row: Row) -> tuple[str, str]:
    if row.start:
        return f"{row.start.mean:.3f}", f"{row.score.mean:.3f}"
    only = format_estimate(row.score)
    return ("not scored", only) if row.source.step else (only, "not scored")


def _links(changes: Changes) -> list[dict[str, str]]:
    return [
        {"text": f"{changes.count(kind)} {changes.words[kind]}", "row": changes.name, "show": kind}
        for kind in (GAINED, LOST)
    ]


def _unpaired(run: Run, reason: str) -> list[Part]:
    keys = (key for row in validated(run.metrics).values() for key in row)
    if not any(key.endswith(("/accuracy", "/reward", f"/{LOSS}")) for key in keys):
        text = "no labeled validation ran, so accuracy is unknown."
        return [{"warning": f"{run.path.name}: {text} {unproven_caveat(run.metrics)}"}]
    summary = run_summary(run.folder)
    tables = [
        {"title": f"{run.path.name}: {_in_words(title)}", "table": table}
        for title, table in summary.tables
    ]
    return [*tables, *({"text": note} for note in (*summary.notes, reason))]


def _in_words(text: str) -> str:
    """A line that the console prints too, for a reader who has not seen the recipe's keys."""
    return text.replace("data.val", "the validation set")
