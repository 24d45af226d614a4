"""Each arm's scores, its gain over the untrained start, and its difference from a baseline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from lightning_cohort.core.errors import require, suggest
from lightning_cohort.evaluation.differences import (
    BySeed,
    gain_from_answering,
    mean_score,
    paired_difference,
)
from lightning_cohort.evaluation.intervals import Estimate
from lightning_cohort.run.comparison.arms import Arm, require_replicates
from lightning_cohort.run.comparison.runs import Run
from lightning_cohort.run.comparison.selection import (
    BEST,
    VOTE,
    alike_scores,
    choose,
    default_metric,
    team_of,
)
from lightning_cohort.run.scores import Scores

VOTE_NOTE = (
    "An ensemble votes here over model.validation.samples replies, and in `predict` and `serve` "
    "over more. Greedy, each member has one vote, so two members score their mean."
)


@dataclass
class Row:
    """One policy or team of one arm, on one set. `versus` names the row of its `difference`."""

    set: str
    decoding: str
    arm: Arm
    team: str
    metric: str
    values: BySeed
    score: Estimate
    start: Estimate | None = None
    gain: Estimate | None = None
    from_answering: float | None = None
    difference: Estimate | None = None
    versus: "Row | None" = None

    @property
    def seeds(self) -> int:
        return len(self.values)


@dataclass
class Comparison:
    arms: list[Arm]
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def compare(
    arms: Sequence[Arm],
    *,
    metric: str | None = None,
    baseline: str | None = None,
    sets: Sequence[str] = (),
    chosen_key: str | None = None,
) -> Comparison:
    for arm in arms:
        require_replicates(arm)
        for run in arm.runs:
            require(
                run.final_scores,
                f"{run.path} has no held-out scores by problem. Give it a data.val or "
                f"data.benchmarks, and run: lightning-cohort validate -c {run.path}/config.yaml "
                "--ckpt_path last --compare true",
            )
    kept, notes = choose(arms, chosen_key, metric) if chosen_key else (list(arms), [])
    names = [arm.name for arm in kept]
    # The name may be given without the value that --choose picks.
    begun = [name for name in names if name.startswith(f"{baseline}, ")]
    baseline = begun[0] if len(begun) == 1 and baseline not in names else baseline or names[0]
    require(baseline in names, f"--baseline is '{baseline}'. {suggest(baseline, names)}")
    result = Comparison(sorted(kept, key=lambda arm: arm.name != baseline), notes=notes)
    runs, refusals = [run for arm in kept for run in arm.runs], []
    scored = {(scores.set, scores.decoding) for run in runs for scores in run.final_scores}
    views = _views(scored, sets, leaves_out_val=bool(chosen_key))
    fallback = [] if sets or chosen_key else [("val", "greedy"), ("val", "sampled")]
    for name, decoding in [*views, *(view for view in fallback if view in scored - {*views})]:
        if (name, decoding) not in views and any(row.set != "val" for row in result.rows):
            continue  # data.val stands in only where no benchmark can be compared.
        scores = alike_scores(runs, name, decoding, metric)
        if isinstance(scores, str):
            refusals.append(f"The {decoding} scores on {name} cannot be compared: {scores}.")
            continue
        if name != "val" and any(_is_val(run, scores[run]) for run in runs):
            require(
                not chosen_key, f"--choose picks on data.val, and {name} has the same problems."
            )
            result.notes.append(f"{name} has the same problems as data.val, so it is no test set.")
        rows = [row for arm in result.arms for row in _rows(arm, scores, metric)]
        _add_differences(rows, result.arms[0])
        result.rows += rows
    known = {key.partition("/")[2] for s in runs[0].final_scores for key in s.values}
    hint = f"No policy has the score '{metric}'. {suggest(metric or '', sorted(known))}"
    if not metric:
        hint = "These runs have no accuracy or reward. Give them labeled held-out problems."
    advice = " `validate` can score each run again in one way."
    require(result.rows, " ".join(refusals) + advice if refusals else hint)
    result.notes = [*dict.fromkeys([*result.notes, *refusals, *_cautions(result)])]
    return result


def _views(
    found: set[tuple[str, str]], asked: Sequence[str], leaves_out_val: bool
) -> list[tuple[str, str]]:
    """Each set with each way of decoding. By default the benchmarks, or data.val if it is alone."""
    names = {name.removeprefix("bench/"): name for name, _ in sorted(found)}
    for name in asked:
        require(name in names, f"--sets has '{name}', which was not scored. {suggest(name, names)}")
    wanted = {names[name] for name in asked} or {name for name, _ in found} - {"val"} or {"val"}
    require(
        not (leaves_out_val and "val" in wanted),
        "--choose picks on data.val, so its scores there would be too high. Report on a set under "
        "data.benchmarks.",
    )
    return sorted(view for view in found if view[0] in wanted)


def _is_val(run: Run, scores: Scores) -> bool:
    problems = scores.measurement.get(f"data.benchmarks.{scores.set.removeprefix('bench/')}")
    return bool(problems) and any(
        s.measurement.get("data.val") == problems for s in run.final_scores
    )


def _rows(arm: Arm, scores: dict[Run, Scores], metric: str | None) -> Iterator[Row]:
    first = scores[arm.runs[0]]
    require(
        arm.team in (None, BEST, *first.names),
        f"The arm '{arm.name}' names the team '{arm.team}'. {suggest(str(arm.team), first.names)}",
    )
    for label in [arm.team] if arm.team else first.names:
        teams = {run: team_of(run, label, metric) for run in arm.runs}
        key = metric or default_metric(first, teams[arm.runs[0]])
        values = _by_seed(scores, teams, key)
        if not values:
            continue
        row = Row(first.set, first.decoding, arm, label, key, values, mean_score(values))
        starts = {run: start for run in arm.runs if (start := run.start_of(scores[run]))}
        if len(starts) == len(arm.runs) and (before := _by_seed(starts, teams, key)):
            row.start, row.gain = mean_score(before), paired_difference(values, before)
            answered = [_by_seed(each, teams, "answered") for each in (starts, scores)]
            if key == "accuracy" and all(answered):
                shares = [fmean(fmean(run.values()) for run in each.values()) for each in answered]
                row.from_answering = gain_from_answering((row.start.mean, row.score.mean), shares)
        yield row


def _by_seed(scores: dict[Run, Scores], teams: dict[Run, str], metric: str) -> BySeed:
    """Empty unless every run has the score."""
    found = {run.seed: scores[run].by_problem(team, metric) for run, team in teams.items()}
    return found if all(found.values()) else {}


def _add_differences(rows: list[Row], baseline: Arm) -> None:
    """Subtract the baseline's row of the same name, or else its only row."""
    own = {row.team: row for row in rows if row.arm is baseline}
    for row in (row for row in rows if row.arm is not baseline):
        other = own.get(row.team) or (next(iter(own.values())) if len(own) == 1 else None)
        if other and row.metric.startswith("reward") == other.metric.startswith("reward"):
            row.versus, row.difference = other, paired_difference(row.values, other.values)


def _cautions(result: Comparison) -> Iterator[str]:
    if single := [f"'{arm.name}'" for arm in result.arms if len(arm.runs) == 1]:
        yield (
            f"There is only one seed of {', '.join(single)}. Intervals then cover the choice of "
            "problems alone, and another seed may give another verdict."
        )
    if any(row.metric == VOTE for row in result.rows):
        yield VOTE_NOTE
    if any(len(arm.runs) == 2 for arm in result.arms):
        yield "With only two seeds, the intervals are wide. A third seed narrows them a lot."
    if (count := sum(row.difference is not None for row in result.rows)) >= 5:
        yield (
            f"There are {count} differences. Where arms are truly equal, up to 1 in 20 is still "
            "called better or worse."
        )
    for arm in result.arms[1:]:
        if not any(row.difference for row in result.rows if row.arm is arm):
            yield (
                f"'{arm.name}' has no difference, since the baseline has no policy of the same "
                "name and kind of score. Give each arm a `team`."
            )
    if any(row.team == BEST and row.set == "val" for row in result.rows):
        yield "`best` was picked on data.val, so its score there is too high."
    for run in (run for arm in result.arms for run in arm.runs):
        if run.step < max(run.metrics):
            yield f"{run.path} was last scored at step {run.step}, and has trained further."
        if run.was_changed:
            yield f"{run.path} was resumed with another recipe, and is grouped by its last one."
