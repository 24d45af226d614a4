"""One run's held-out scores and gains, as `fit`, `validate`, RunReport and the card give them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from lightning_cohort.analysis.phrases import counted
from lightning_cohort.evaluation.conditions import first_and_last
from lightning_cohort.evaluation.decoding import POOLED, DecodedAs
from lightning_cohort.evaluation.differences import Gain, gain, verdicts
from lightning_cohort.evaluation.scales import APPLIED, LOSS
from lightning_cohort.evaluation.text_tables import (
    Table,
    aligned,
    format_estimate,
    format_gain,
    verdict_notes,
    without_empty_columns,
)
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.run.migrate.folders import logged_summary
from lightning_cohort.run.scores import Scores


@dataclass
class Line:
    """One score of one policy or team. `before` is None if no earlier score is comparable."""

    team: str
    metric: str
    before: Scores | None
    after: Scores
    gain: Gain | None = None
    verdict: str = ""

    @property
    def decoding(self) -> DecodedAs:
        return self.after.decoding(self.team, self.metric)

    @property
    def is_main(self) -> bool:
        return self.metric == self.after.main_metric(self.team)


@dataclass
class Summary:
    lines: list[Line] = field(default_factory=list)
    tables: list[tuple[str, Table]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        tables = [f"{title}\n{aligned(table)}" for title, table in self.tables]
        return "\n\n".join(filter(None, [*tables, "\n".join(self.notes)]))


def summarize(
    pairs: Sequence[tuple[Scores | None, Scores]],
    teams: Collection[str] | None = None,
    picked_among: int = 1,
) -> Summary:
    """Tables and verdicts. Each pair is a set's scores at an earlier step, or None, and a later.

    Args:
        teams: The teams to show. Verdicts still count all comparisons, so every page has the same.
        picked_among: If the later step was picked as the best of several, their number.
    """
    lines = [line for before, after in pairs for line in _lines(before, after, picked_among)]
    shown = list(filter(_is_worth_showing, lines))
    for is_main in (True, False):
        own = [line for line in shown if line.is_main == is_main]
        for line, verdict in zip(own, verdicts([x.gain for x in own]), strict=True):
            line.verdict = verdict
    summary = Summary(lines)
    shown = [line for line in shown if teams is None or line.team in teams]
    for before, after in pairs:
        name = "data.val" if after.set == "val" else after.set.removeprefix("bench/")
        for is_main, title in ((True, f"Scores on {name}"), (False, f"Other scores on {name}")):
            if own := [x for x in shown if x.after is after and x.is_main == is_main]:
                title += f", {counted(len(after.clusters), 'problem')}, with 95% intervals"
                summary.tables.append((title, _table(own, before, after)))
        summary.notes += after.caveats
    summary.notes += verdict_notes([(line.gain, line.verdict) for line in shown])
    return summary


def run_summary(
    folder: RunFolder,
    step: float = float("inf"),
    teams: Collection[str] | None = None,
    is_picked: bool = False,
) -> Summary:
    """The last validation up to `step`, beside the first that can be compared with it.

    Args:
        is_picked: Whether `step` was picked as the best of the run's validations.
    """
    rows = folder.validated_steps()
    if not (steps := first_and_last((n for n in rows if n <= step), folder.conditions())):
        return Summary()
    before, after = folder.scores_at(steps[0]), folder.scores_at(steps[-1])
    if after is None:
        return Summary([], *logged_summary({n: rows[n] for n in steps}, teams))
    picked_among = len(rows) if is_picked else 1
    return summarize([(before if len(steps) > 1 else None, after)], teams, picked_among)


def _lines(before: Scores | None, after: Scores, picked_among: int) -> Iterator[Line]:
    for team in after.names:
        for metric in after.metrics(team):
            line, now = Line(team, metric, None, after), after.by_problem(team, metric)
            then = before.by_problem(team, metric) if before else {}
            if before and then and before.decoding(team, metric).is_like(line.decoding):
                line.before = before
                scale = after.scale(metric, [now, then])
                picked = max(picked_among, after.picked_among.get(team, 1))
                line.gain = gain({0: now}, {0: then}, scale, picked_among=picked)
            yield line


def _is_worth_showing(line: Line) -> bool:
    if line.metric.endswith(APPLIED):
        return min(line.after.by_problem(line.team, line.metric).values()) < 1
    if line.metric in POOLED:
        return line.decoding.replies > 1 and line.metric != "maj_at_k"
    return True


def _table(lines: Sequence[Line], before: Scores | None, after: Scores) -> Table:
    steps = [f"step {before.step}" if before else "", f"step {after.step}"]
    table = [["policy", "score", "decoding", *steps, "gain", "verdict"]]
    for line in lines:
        then = line.before.estimate(line.team, line.metric) if line.before else None
        scores = map(format_estimate, (then, after.estimate(line.team, line.metric)))
        names = line.team, line.metric, "none" if line.metric == LOSS else str(line.decoding)
        table.append([*names, *scores, format_gain(line.gain), line.verdict])
    return without_empty_columns(table)
