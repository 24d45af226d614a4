"""Means with 95% intervals, in which each problem is one independent observation."""

import math
from collections.abc import Sequence
from statistics import fmean, pvariance, stdev
from typing import NamedTuple

from scipy import stats

_Z = float(stats.norm.ppf(0.975))


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


def proportion_interval(shares: Sequence[float], samples: int) -> Estimate:
    """The mean of per-problem shares, from so many samples in all, with Wilson's interval.

    Samples of one problem are not independent, so the interval uses the effective number of
    samples: from one per problem, if its samples always agree, up to all of them. That is no whole
    number, which scipy's Wilson interval would need.
    """
    mean, variance = fmean(shares), pvariance(shares)
    n = float(len(shares))
    if variance > 1e-6:
        n = min(max(n * mean * (1 - mean) / variance, n), samples)
    centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
    half = _Z * math.sqrt(mean * (1 - mean) / n + (_Z / (2 * n)) ** 2) / (1 + _Z**2 / n)
    # At 0 and 1, rounding could put the mean outside its own interval.
    return Estimate(mean, min(max(centre - half, 0.0), mean), max(min(centre + half, 1.0), mean))


def mean_interval(values: Sequence[float]) -> Estimate:
    """Student's t interval."""
    mean, n = fmean(values), len(values)
    half = float(stats.t.ppf(0.975, n - 1)) * stdev(values) / math.sqrt(n) if n > 1 else math.inf
    return Estimate(mean, mean - half, mean + half)


def sum_interval(parts: Sequence[Estimate]) -> Estimate:
    """The sum of independent estimates."""
    mean = sum(part.mean for part in parts)
    below = math.hypot(*(part.mean - part.low for part in parts))
    return Estimate(mean, mean - below, mean + math.hypot(*(p.high - p.mean for p in parts)))
