"""Which scores stand for an arm, and the choices that are made on data.val."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from lightning_cohort.core.errors import require, suggest
from lightning_cohort.evaluation.conditions import difference
from lightning_cohort.run.comparison.arms import Arm, differing_keys, format_setting, plain_key
from lightning_cohort.run.comparison.runs import Run
from lightning_cohort.run.scores import Scores

BEST = "best"
"""As an arm's team: whichever of the method's own teams does best on data.val."""

VOTE = "maj_at_k_ties_split"


def default_metric(scores: Scores, team: str) -> str:
    """An ensemble's `accuracy` is only its members' mean. What it answers with is their vote."""
    if team == "ensemble" and team in scores.teams and f"{team}/{VOTE}" in scores.values:
        return VOTE
    return "accuracy" if f"{team}/accuracy" in scores.values else "reward"


def comparable_part(measurement: dict[str, Any], metric: str) -> dict[str, Any]:
    """Reward functions bear only on their own scores, and `top_p` only on sampled ones."""
    return {
        key: value
        for key, value in measurement.items()
        if metric.startswith("reward") or not key.startswith("reward_funcs")
        if measurement["temperature"] or key != "top_p"
    }


def alike_scores(
    runs: Sequence[Run], name: str, decoding: str, metric: str | None
) -> dict[Run, Scores] | str:
    """Each run's final scores on a set, all measured in one way, or else why there are none."""
    found = {
        run: [s for s in run.final_scores if (s.set, s.decoding) == (name, decoding)]
        for run in runs
    }
    if missing := [run for run in runs if not found[run]]:
        return f"{missing[0].path} has none at its last step"

    def conditions(scores: Scores) -> dict[str, Any]:
        return comparable_part(
            scores.measurement, metric or default_metric(scores, scores.names[0])
        )

    for wanted in map(conditions, found[runs[0]]):
        chosen = {run: s for run in runs for s in found[run][::-1] if conditions(s) == wanted}
        if len(chosen) == len(runs):
            return chosen
    first = conditions(found[runs[0]][0])
    other = next(run for run in runs if conditions(found[run][0]) != first)
    reason = difference(first, conditions(found[other][0]))
    return f"from {runs[0].path} to {other.path}, {reason}"


def team_of(run: Run, team: str, metric: str | None) -> str:
    scores = run.final_scores[0]
    if team != BEST or BEST in scores.names:
        return team
    candidates = scores.teams or scores.names
    if len(candidates) == 1:
        return candidates[0]
    validation = _validation([run], metric)[run]
    return max(candidates, key=lambda name: _mean(validation, name, metric))


def choose(arms: Sequence[Arm], key: str, metric: str | None) -> tuple[list[Arm], list[str]]:
    """Of arms that differ only in `key`, the best on data.val, and a sentence on each choice."""
    differing = {plain_key(each): each for each in differing_keys(arms)}
    require(
        plain_key(key) in differing,
        f"--choose is '{key}', in which these runs do not differ. {suggest(key, differing)}",
    )
    key = differing[plain_key(key)]
    candidates: dict[str, list[Arm]] = {}
    for arm in arms:
        others = sorted((k, repr(v)) for k, v in arm.settings.items() if k != key)
        candidates.setdefault(repr([others, arm.team]), []).append(arm)
    chosen, notes = [], []
    for own in candidates.values():
        scores = _validation([run for arm in own for run in arm.runs], metric)
        means = {
            arm: fmean(_validation_score(arm, run, scores[run], metric) for run in arm.runs)
            for arm in own
        }
        chosen.append(best := max(own, key=means.__getitem__))
        tried = ", ".join(
            f"{format_setting(arm.settings, key)} gave {means[arm]:.3f}" for arm in own
        )
        notes.append(f"On data.val, {plain_key(key)} {tried}, so '{best.name}' is reported.")
    return chosen, notes


def _validation_score(arm: Arm, run: Run, scores: Scores, metric: str | None) -> float:
    teams = [team_of(run, arm.team, metric)] if arm.team else scores.names
    return fmean(_mean(scores, team, metric) for team in teams)


def _validation(runs: Sequence[Run], metric: str | None) -> dict[Run, Scores]:
    """Greedy scores if all have them, since those have less noise."""
    tries = [alike_scores(runs, "val", decoding, metric) for decoding in ("greedy", "sampled")]
    found = [each for each in tries if isinstance(each, dict)]
    require(found, f"A choice needs comparable scores on data.val, and {tries[-1]}.")
    return found[0]


def _mean(scores: Scores, team: str, metric: str | None) -> float:
    metric = metric or default_metric(scores, team)
    values = scores.by_problem(team, metric)
    require(values, f"A choice needs the {metric} of '{team}' on data.val, which was not scored.")
    return fmean(values.values())
