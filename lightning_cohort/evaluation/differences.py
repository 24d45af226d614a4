"""Means and paired differences, with intervals that allow for both seeds and problems.

The two half-widths are Student's, and are added in quadrature. That counts the noise of sampling
twice, so an interval errs on the wide side. With one seed, it covers the problems alone.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, variance

from scipy import stats

from lightning_cohort.evaluation.intervals import Estimate

ByProblem = Mapping[tuple[str, int], float]
"""One run's scores, under each problem's cluster and its place in the set."""

BySeed = Mapping[int, ByProblem]


def mean_score(runs: BySeed) -> Estimate:
    means, problems = _means(runs.values()), _mean_by_problem(runs.values())
    are_shares = _are_shares(runs)
    estimate = _estimate(fmean(means), _over_seeds(means), problems, are_shares)
    if not are_shares:
        return estimate
    return Estimate(estimate.mean, max(estimate.low, 0.0), min(estimate.high, 1.0))


def paired_difference(first: BySeed, second: BySeed) -> Estimate | None:
    """First minus second, on the problems that both scored. Equal seeds are paired too."""
    runs = [*first.values(), *second.values()]
    if not (shared := [problem for problem in runs[0] if all(problem in run for run in runs)]):
        return None
    ours, theirs = (
        [{problem: side[seed][problem] for problem in shared} for seed in sorted(side)]
        for side in (first, second)
    )
    a, b = _means(ours), _means(theirs)
    if first.keys() == second.keys():
        over_seeds = _over_seeds([x - y for x, y in zip(a, b, strict=True)])
    else:
        over_seeds = math.hypot(_over_seeds(a), _over_seeds(b))
    left, right = _mean_by_problem(ours), _mean_by_problem(theirs)
    gaps = {problem: left[problem] - right[problem] for problem in shared}
    are_shares = _are_shares(first) and _are_shares(second)
    return _estimate(fmean(a) - fmean(b), over_seeds, gaps, are_shares)


def verdict(difference: Estimate) -> str:
    return "better" if difference.low > 0 else "worse" if difference.high < 0 else "unclear"


def gain_from_answering(accuracy: Sequence[float], answered: Sequence[float]) -> float:
    """Of a gain in accuracy, the part that comes from answering more often.

    Each argument is (before, after). The further answers are credited with the mean of the two
    precisions, so this part and the gain in precision add up to the whole.
    """
    precisions = [right / given for right, given in zip(accuracy, answered, strict=True) if given]
    return (answered[1] - answered[0]) * fmean(precisions or [0.0])


def _estimate(mean: float, over_seeds: float, values: ByProblem, are_shares: bool) -> Estimate:
    """Problems of one cluster count as one draw.

    For scores from 0 to 1, a prior of 1 is added to the sum of squares. Otherwise a few problems
    that happen to agree would give an interval of no width.
    """
    centre, residues = fmean(values.values()), defaultdict[str, float](float)
    for (cluster, _), value in values.items():
        residues[cluster] += value - centre
    count = len(residues)
    squares = sum((residue * count / len(values)) ** 2 for residue in residues.values())
    over_problems = math.inf
    if count > 1:
        over_problems = _t(count) * math.sqrt((squares + are_shares) / (count - 1) / count)
    half = math.hypot(over_seeds, over_problems)
    return Estimate(mean, mean - half, mean + half)


def _over_seeds(means: Sequence[float]) -> float:
    return _t(len(means)) * math.sqrt(variance(means) / len(means)) if len(means) > 1 else 0.0


def _t(count: int) -> float:
    return float(stats.t.ppf(0.975, count - 1))


def _means(runs: Iterable[ByProblem]) -> list[float]:
    return [fmean(run.values()) for run in runs]


def _mean_by_problem(runs: Iterable[ByProblem]) -> ByProblem:
    values = defaultdict(list)
    for run in runs:
        for problem, value in run.items():
            values[problem].append(value)
    return {problem: fmean(found) for problem, found in values.items()}


def _are_shares(runs: BySeed) -> bool:
    return all(0 <= value <= 1 for run in runs.values() for value in run.values())
