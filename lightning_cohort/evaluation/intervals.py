"""Means with 95% intervals. A problem, or a cluster of problems, is one independent observation."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

ERROR_RATE = 0.05
_Z = 1.959963984540054  # The normal quantile at 1 - ERROR_RATE / 2

Clusters = Sequence[Hashable] | None
"""Each value's cluster. None makes every value independent."""


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float

    def within(self, lowest: float, highest: float) -> "Estimate":
        return Estimate(self.mean, max(self.low, lowest), min(self.high, highest))


class StandardError(NamedTuple):
    size: float
    degrees_of_freedom: float

    def half_width(self, error_rate: float = ERROR_RATE) -> float:
        """The half-width of Student's t interval."""
        from scipy import special  # Not at the top, so that a command starts without numpy

        if self.degrees_of_freedom <= 0:
            return math.inf
        return -float(special.stdtrit(self.degrees_of_freedom, error_rate / 2)) * self.size


def proportion_interval(
    shares: Sequence[float], samples: int, clusters: Clusters = None
) -> Estimate:
    """The mean of per-problem shares, with Wilson's interval. `samples` is their total number.

    Samples of one problem or cluster are not independent, so the interval uses the effective number
    of samples: from one per cluster, if its samples always agree, up to all of them. That number
    is fractional, so scipy's Wilson interval cannot be used.
    """
    mean, (count, squares) = fmean(shares), _cluster_squares(shares, clusters)
    n = float(count)
    if squares > 1e-6 * count:
        n = min(count**2 * mean * (1 - mean) / squares, samples)
        if count < len(shares):  # Korn and Graubard's allowance for few clusters
            ours, usual = (StandardError(1, x - 1).half_width() for x in (count, len(shares)))
            n *= (usual / ours) ** 2
        n = max(n, count)
    centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(mean * (1 - mean) / n + (_Z / (2 * n)) ** 2) / (1 + _Z**2 / n)
    # At 0 and 1, rounding could put the mean outside its own interval.
    return Estimate(mean, min(centre - half, mean), max(centre + half, mean)).within(0.0, 1.0)


def mean_interval(values: Sequence[float], clusters: Clusters = None) -> Estimate:
    """The mean with Student's t interval, which keeps a width even if all the values agree."""
    mean, half = fmean(values), error_of_mean(values, clusters, span_of(values) / 2).half_width()
    return Estimate(mean, mean - half, mean + half)


def error_of_mean(
    values: Sequence[float], clusters: Clusters, floor: float = 0.0, prior: float = 0.0
) -> StandardError:
    """The cluster-robust standard error of the mean.

    `prior`² is added to the sum of squares, which is then raised to at least `floor`². Otherwise
    a few problems that happen to agree would give an interval of no width.
    """
    count, squares = _cluster_squares(values, clusters)
    squares = max(squares + prior**2, floor**2)
    return StandardError(math.sqrt(squares / max(1, count - 1) / count), count - 1)


def span_of(values: Sequence[float]) -> float:
    """The range of the values, or 1 if they are all equal."""
    return 1.0 if math.isclose(max(values), min(values)) else max(values) - min(values)


def sum_interval(parts: Sequence[Estimate]) -> Estimate:
    """The sum of independent estimates."""
    mean = sum(part.mean for part in parts)
    below = math.hypot(*(part.mean - part.low for part in parts))
    return Estimate(mean, mean - below, mean + math.hypot(*(p.high - p.mean for p in parts)))


def _cluster_squares(values: Sequence[float], clusters: Clusters) -> tuple[int, float]:
    """The number of clusters, and the sum of their squared deviations, weighted by their sizes."""
    centre, residues = fmean(values), defaultdict[Hashable, float](float)
    for cluster, value in zip(clusters or range(len(values)), values, strict=True):
        residues[cluster] += value - centre
    count = len(residues)
    return count, sum((residue * count / len(values)) ** 2 for residue in residues.values())
