"""Scores and gains, with intervals that allow for both seeds and problems, and their verdicts.

Seeds and problems each give a half-width, and those are added in quadrature. That counts the noise
of sampling twice, so an interval errs on the wide side. With one seed, it covers only the problems.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from lightning_cohort.evaluation.intervals import (
    ERROR_RATE,
    Estimate,
    StandardError,
    error_of_mean,
    mean_interval,
    proportion_interval,
    span_of,
)
from lightning_cohort.evaluation.scales import Scale

ByProblem = Mapping[tuple[str, int], float]
"""One run's scores, under each problem's cluster and its index in the set."""

BySeed = Mapping[int, ByProblem]

UNCLEAR, NO_VERDICT = "unclear", "no verdict"


@dataclass(frozen=True)
class Gain:
    """A difference in a score. `seeds` is the number on the side that has fewer.

    If the gain was picked as the largest of several, `picked_among` is their number.
    It `is_partial` if it leaves out problems that only some of the runs have a score for.
    """

    mean: float
    errors: tuple[StandardError, ...]
    scale: Scale
    seeds: int
    is_between_arms: bool
    picked_among: int = 1
    is_partial: bool = False

    @property
    def estimate(self) -> Estimate:
        half, span = self._half_width(ERROR_RATE), self.scale.high - self.scale.low
        return Estimate(self.mean, self.mean - half, self.mean + half).within(-span, span)

    def is_clear(self, comparisons: int) -> bool:
        """Whether the gain differs from 0, with the error rate divided among `comparisons`."""
        return abs(self.mean) > self._half_width(ERROR_RATE / comparisons / self.picked_among)

    def _half_width(self, error_rate: float) -> float:
        return math.hypot(*(error.half_width(error_rate) for error in self.errors))


def mean_score(runs: BySeed, scale: Scale, repeats: int = 1) -> Estimate:
    """The mean over seeds and problems. `repeats` is how many times a run scored each problem."""
    means, problems = _means(runs.values()), _mean_by_problem(runs.values())
    values, clusters = [*problems.values()], [cluster for cluster, _ in problems]
    if scale.is_share:
        found = proportion_interval(values, len(values) * len(runs) * repeats, clusters)
    else:
        found = mean_interval(values, clusters)
    over_seeds = _error_over_seeds(means).half_width() if len(runs) > 1 else 0.0
    below, above = (math.hypot(over_seeds, end - found.mean) for end in (found.low, found.high))
    mean = fmean(means)
    return Estimate(mean, mean - below, mean + above).within(scale.low, scale.high)


def gain(
    first: BySeed,
    second: BySeed,
    scale: Scale,
    *,
    is_between_arms: bool = False,
    picked_among: int = 1,
) -> Gain | None:
    """First minus second, paired on the problems that every run scored. None if there are none.

    Args:
        is_between_arms: Whether the sides come from separate runs. Otherwise they are the same
            runs' scores, at two steps or of two teams, or `second` is the start that all share.
    """
    runs = [*first.values(), *second.values()]
    if not (shared := [problem for problem in runs[0] if all(problem in run for run in runs)]):
        return None
    ours, theirs = (
        [{problem: side[seed][problem] for problem in shared} for seed in sorted(side)]
        for side in (first, second)
    )
    left, right = _mean_by_problem(ours), _mean_by_problem(theirs)
    gaps, clusters = [left[p] - right[p] for p in shared], [cluster for cluster, _ in shared]
    if scale.is_share:
        over_problems = error_of_mean(gaps, clusters, prior=1.0)
    else:
        span = span_of([*left.values(), *right.values()])
        over_problems = error_of_mean(gaps, clusters, floor=span)
    a, b = _means(ours), _means(theirs)
    if is_between_arms or len(a) != len(b):
        over_seeds = _errors_of_two_arms(a, b)
    else:
        changes = [x - y for x, y in zip(a, b, strict=True)]
        over_seeds = [_error_over_seeds(changes)] if len(changes) > 1 else []
    seeds = min(len(a), len(b)) if is_between_arms else max(len(a), len(b))
    errors = (over_problems, *over_seeds)
    is_partial = any(len(run) > len(shared) for run in runs)
    mean = fmean(a) - fmean(b)
    return Gain(mean, errors, scale, seeds, is_between_arms, picked_among, is_partial)


def verdicts(gains: Sequence[Gain | None]) -> list[str]:
    """A verdict for each of a table's gains, by Holm's method.

    The chance of any false verdict in the whole table is then at most the error rate.
    """
    found = ["" if each is None else NO_VERDICT for each in gains]
    # With one seed, the luck of a run cannot be told from the merit of its arm.
    waiting = {n: x for n, x in enumerate(gains) if x and (x.seeds > 1 or not x.is_between_arms)}
    while clear := [n for n, x in waiting.items() if x.is_clear(len(waiting))]:
        for number in clear:
            found[number] = _direction(waiting.pop(number))
    for number in waiting:
        found[number] = UNCLEAR
    return found


def gain_from_answering(accuracy: Sequence[float], answered: Sequence[float]) -> float:
    """The part of a gain in accuracy that comes from answering more often.

    Each argument is (before, after). The further answers are credited with the mean of the two
    precisions, so this part and the gain in precision add up to the whole.
    """
    precisions = [right / given for right, given in zip(accuracy, answered, strict=True) if given]
    return (answered[1] - answered[0]) * fmean(precisions or [0.0])


def _direction(clear: Gain) -> str:
    if sign := clear.scale.sign:
        word = "better" if sign * clear.mean > 0 else "worse"
    else:
        word = "higher" if clear.mean > 0 else "lower"
    return f"{word} (one seed)" if clear.seeds == 1 else word


def _errors_of_two_arms(a: Sequence[float], b: Sequence[float]) -> list[StandardError]:
    """Welch's error, if the arms have equally many seeds, and otherwise each arm's own.

    With unequal numbers of seeds, Welch's test gives up to twice its share of false verdicts.
    Runs with the same seed are not paired, since a few differences often agree by chance.
    """
    errors = [_error_over_seeds(means) for means in (a, b) if len(means) > 1]
    if len(a) != len(b) or not (fourths := sum(error.size**4 for error in errors)):
        return errors
    size = math.hypot(*(error.size for error in errors))
    return [StandardError(size, (len(a) - 1) * size**4 / fourths)]


def _error_over_seeds(means: Sequence[float]) -> StandardError:
    return StandardError(math.sqrt(variance(means) / len(means)), len(means) - 1)


def _means(runs: Iterable[ByProblem]) -> list[float]:
    return [fmean(run.values()) for run in runs]


def _mean_by_problem(runs: Iterable[ByProblem]) -> ByProblem:
    values = defaultdict(list)
    for run in runs:
        for problem, value in run.items():
            values[problem].append(value)
    return {problem: fmean(found) for problem, found in values.items()}
