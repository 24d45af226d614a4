"""Each problem's scores from a validation's transcripts, and intervals over seeds and problems."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from statistics import fmean

from lightning_cohort.evaluation.intervals import mean_interval
from lightning_cohort.tasks import MathTask

ByProblem = dict[str, float]
_TASK = MathTask()


def read_scores(validation: Path) -> dict[str, ByProblem]:
    """Under "set/team/score". Problems are kept apart, so that two arms can be paired on them."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for path in (validation / "transcripts").glob("bench-*.jsonl"):
        name, finals = path.stem.removeprefix("bench-").rpartition("-")[0], defaultdict(list)
        for turn in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            for team in turn["teams"]:
                finals[team, turn["episode"]].append(turn)
        for (team, _), turns in finals.items():
            for score, value in (turns[0]["episode_notes"] or _graded(turns)).items():
                values[f"{name}/{team}/{score}"][turns[0]["problem"]].append(value)
    return {key: {p: fmean(v) for p, v in found.items()} for key, found in values.items()}


def _graded(turns: list[dict]) -> dict[str, float]:
    answers = [turn["answer"] for turn in turns]
    vote = _TASK.tally(answers).answer
    return {
        "accuracy": fmean(bool(turn["correct"]) for turn in turns),
        "answered": fmean(answer is not None for answer in answers),
        "vote": float(any(turn["correct"] and turn["answer"] == vote for turn in turns)),
    }


def over_seeds(runs: Sequence[ByProblem]) -> tuple[float, float]:
    """The mean, and half of Student's 95% interval. That is infinite for a single run."""
    estimate = mean_interval([fmean(run.values()) for run in runs])
    return estimate.mean, estimate.high - estimate.mean


def difference(
    first: Sequence[ByProblem], second: Sequence[ByProblem], families: Mapping[str, Hashable]
) -> tuple[float, float]:
    """Paired by seed and by problem. The half-width allows for the choice of both.

    `second` may be a single run, which every seed is then compared with. Problems of one family,
    such as the orders of one list, are not independent, so the family is the unit of chance.
    """
    pairs = zip(first, [*second] * (len(first) // len(second)), strict=True)
    gaps = [{p: a[p] - b[p] for p in a if p in b} for a, b in pairs]
    mean, by_seed = over_seeds(gaps)
    problems = dict.fromkeys(problem for gap in gaps for problem in gap)
    residues: dict[Hashable, float] = defaultdict(float)
    for problem in problems:
        residues[families[problem]] += fmean(g[problem] for g in gaps if problem in g) - mean
    spread = mean_interval([value * len(residues) / len(problems) for value in residues.values()])
    return mean, math.hypot(by_seed, spread.high - spread.mean)
