"""Select each run's scores, and choose the best team or setting on data.val."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

from lightning_cohort.analysis.comparison.arms import Arm, differing_keys, format_setting, plain_key
from lightning_cohort.analysis.comparison.runs import Run
from lightning_cohort.core.errors import require, suggest
from lightning_cohort.evaluation.conditions import difference
from lightning_cohort.evaluation.decoding import SAMPLED_PREFIX
from lightning_cohort.run.scores import Scores

BEST = "best"
"""An arm with this `team` is scored by the method's team that does best on data.val."""


def comparable_part(measurement: dict[str, Any], metric: str) -> dict[str, Any]:
    """The conditions that matter to `metric`. Reward functions matter only to rewards."""
    is_reward = metric.removeprefix(SAMPLED_PREFIX).startswith("reward")
    return {k: v for k, v in measurement.items() if is_reward or not k.startswith("reward_funcs")}


def alike_scores(
    runs: Sequence[Run], name: str, mode: str, metric: str | None
) -> dict[Run, Scores] | str:
    """Each run's final scores on a set, all measured in one way, or else why there are none."""
    found = {run: [s for s in run.final_scores if (s.set, s.mode) == (name, mode)] for run in runs}
    if missing := [run for run in runs if not found[run]]:
        return f"{missing[0].path} has none at its last step"

    def conditions(scores: Scores) -> dict[str, Any]:
        return comparable_part(scores.measurement, metric or scores.main_metric(scores.names[0]))

    reason = ""
    for first in found[runs[0]]:
        chosen, wanted = {runs[0]: first}, conditions(first)
        for run in runs[1:]:
            if not (alike := [s for s in found[run] if not difference(wanted, conditions(s))]):
                why = difference(wanted, conditions(found[run][0]))
                reason = reason or f"from {runs[0].path} to {run.path}, {why}"
                break
            chosen[run], wanted = alike[0], conditions(alike[0]) | wanted
        else:
            return chosen
    return reason


def team_of(run: Run, team: str, metric: str | None) -> str:
    scores = run.final_scores[0]
    if team != BEST or BEST in scores.names:
        return team
    candidates = scores.teams or scores.names
    if len(candidates) == 1:
        return candidates[0]
    validation = _validation([run], metric)[run]
    sign = validation.sign(metric)
    return max(candidates, key=lambda name: sign * _mean(validation, name, metric))


def choose(arms: Sequence[Arm], key: str, metric: str | None) -> tuple[list[Arm], list[str]]:
    """Keep the best on data.val among arms that differ only in `key`, and explain each choice."""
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
        sign = scores[own[0].runs[0]].sign(metric)
        best = max(own, key=lambda arm: sign * means[arm])
        chosen.append(best)
        tried = ", ".join(f"{format_setting(arm, key)} gave {means[arm]:.3f}" for arm in own)
        first = scores[best.runs[0]]
        notes.append(
            f"On data.val ({first.mode}, {len(first.clusters)} problems), {plain_key(key)} "
            f"{tried}, so '{best.name}' is reported."
        )
    return chosen, notes


def _validation_score(arm: Arm, run: Run, scores: Scores, metric: str | None) -> float:
    teams = [team_of(run, arm.team, metric)] if arm.team else scores.names
    return fmean(_mean(scores, team, metric) for team in teams)


def _validation(runs: Sequence[Run], metric: str | None) -> dict[Run, Scores]:
    """Each run's scores on data.val: the greedy ones if all runs have them, for less noise."""
    tries = [alike_scores(runs, "val", mode, metric) for mode in ("greedy", "sampled")]
    found = [each for each in tries if isinstance(each, dict)]
    require(found, f"A choice needs comparable scores on data.val, and {tries[-1]}.")
    return found[0]


def _mean(scores: Scores, team: str, metric: str | None) -> float:
    metric = metric or scores.main_metric(team)
    values = scores.by_problem(team, metric)
    require(values, f"A choice needs the {metric} of '{team}' on data.val, which was not scored.")
    return fmean(values.values())
