"""The rows of a comparison: one policy or team of one arm, over that arm's seeds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

from lightning_cohort.analysis.comparison.arms import Arm
from lightning_cohort.analysis.comparison.best_team import BEST, team_of
from lightning_cohort.analysis.comparison.runs import Run
from lightning_cohort.core.errors import require, suggest
from lightning_cohort.evaluation.caveats import picked_caveat
from lightning_cohort.evaluation.conditions import code_facts, difference
from lightning_cohort.evaluation.decoding import DecodedAs
from lightning_cohort.evaluation.differences import (
    BySeed,
    Gain,
    gain,
    gain_from_answering,
    mean_score,
)
from lightning_cohort.evaluation.intervals import Estimate
from lightning_cohort.evaluation.scales import Scale
from lightning_cohort.run.scores import Scores

ByRun = Mapping[Run, Scores]


class BeforeAndAfter(NamedTuple):
    """The two scores that give one run's part of a gain."""

    run: Run
    team: str
    before: Scores
    after: Scores


@dataclass
class Row:
    """`source` is the first seed's scores. `difference` is this row minus the row `versus`."""

    source: Scores
    arm: Arm
    team: str
    metric: str
    decoding: DecodedAs
    values: BySeed
    caveats: list[str] = field(default_factory=list)
    picked_among: int = 1
    start: Estimate | None = None
    gain: Gain | None = None
    gain_from: list[BeforeAndAfter] = field(default_factory=list)
    gain_verdict: str = ""
    from_answering: float | None = None
    difference: Gain | None = None
    difference_verdict: str = ""
    versus: "Row | None" = None

    @property
    def set(self) -> str:
        return self.source.set

    @property
    def seeds(self) -> int:
        return len(self.values)

    @property
    def score(self) -> Estimate:
        return self.estimate(self.values)

    @property
    def seed_scores(self) -> dict[int, float]:
        return {seed: fmean(self.values[seed].values()) for seed in sorted(self.values)}

    def estimate(self, values: BySeed) -> Estimate:
        return mean_score(values, self.scale(values), self.decoding.repeats)

    def scale(self, *sides: BySeed) -> Scale:
        return self.source.scale(self.metric, [run for side in sides for run in side.values()])


def arm_rows(arm: Arm, scores: ByRun, metric: str | None) -> tuple[list[Row], list[str]]:
    """The arm's rows, and a sentence for each that had to be left out."""
    first, rows, left_out = scores[arm.runs[0]], [], []
    require(
        arm.team not in first.unscored_teams,
        f"The validation at step {first.step} left out '{arm.team}', as interim ones do.",
    )
    require(
        arm.team in (None, BEST, *first.names),
        f"The arm '{arm.name}' names the team '{arm.team}'. {suggest(str(arm.team), first.names)}",
    )
    for run in arm.runs:
        if reason := difference(first.policies, first.policies | code_facts(scores[run].policies)):
            return [], [f"In '{arm.name}', from {arm.runs[0].path} to {run.path}, {reason}."]
    labels = [arm.team] if arm.team else first.names
    for label in labels:
        teams = {run: team_of(run, label, metric) for run in arm.runs}
        team = teams[arm.runs[0]]
        key = metric or first.main_metric(team)
        if not first.by_problem(team, key):
            continue
        decoding = first.decoding(team, key)
        if not (values := _by_seed(scores, teams, key, decoding)):
            left_out.append(f"In '{arm.name}', the seeds of {label} were not scored in one way.")
            continue
        caveats = [*dict.fromkeys(text for run in arm.runs for text in scores[run].caveats)]
        if label == BEST and first.set == "val" and len(first.teams or first.names) > 1:
            caveats.append(picked_caveat(f"`{BEST}`"))
        picked = max(scores[run].picked_among.get(team, 1) for run, team in teams.items())
        rows.append(Row(first, arm, label, key, decoding, values, caveats, picked))
        _add_gain(rows[-1], scores, teams)
    return rows, left_out


def add_differences(rows: list[Row], baseline: Arm) -> None:
    """Subtract the baseline's row of the same name, or else its only row, if it answers alike."""
    own = {row.team: row for row in rows if row.arm is baseline}
    for row in (row for row in rows if row.arm is not baseline):
        other = own.get(row.team) or (next(iter(own.values())) if len(own) == 1 else None)
        if other and row.metric == other.metric and row.decoding.is_like(other.decoding):
            scale = row.scale(row.values, other.values)
            row.versus = other
            picked = max(row.picked_among, other.picked_among)
            row.difference = gain(
                row.values, other.values, scale, is_between_arms=True, picked_among=picked
            )


def _add_gain(row: Row, scores: ByRun, teams: Mapping[Run, str]) -> None:
    starts = {run: start for run in teams if (start := run.start_of(scores[run]))}
    if len(starts) < len(teams):
        return
    if not (before := _by_seed(starts, teams, row.metric, row.decoding)):
        return
    row.start = row.estimate(before)
    row.gain_from = [BeforeAndAfter(x, team, starts[x], scores[x]) for x, team in teams.items()]
    row.gain = gain(
        row.values, before, row.scale(row.values, before), picked_among=row.picked_among
    )
    answered = [_by_seed(each, teams, "answered", row.decoding) for each in (starts, scores)]
    if row.metric == "accuracy" and all(answered):
        shares = [fmean(fmean(run.values()) for run in each.values()) for each in answered]
        row.from_answering = gain_from_answering((row.start.mean, row.score.mean), shares)


def _by_seed(scores: ByRun, teams: Mapping[Run, str], metric: str, decoding: DecodedAs) -> BySeed:
    """Each seed's values by problem, or {} if any run lacks the score with that decoding."""
    found = {run.seed: scores[run].by_problem(team, metric) for run, team in teams.items()}
    is_alike = all(found.values()) and all(
        scores[run].decoding(team, metric).is_like(decoding) for run, team in teams.items()
    )
    return found if is_alike else {}
