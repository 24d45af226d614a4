"""Means with 95% intervals, where the problem is the unit of chance."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

_Z = 1.959964


class Estimate(NamedTuple):
    mean: float
    low: float
    high: float


class Proportion(Metric):
    """The mean of per-problem shares, with a 95% Wilson interval.

    Samples of one problem are not independent, so the interval uses the effective number of
    samples: from one per problem, if its samples always agree, up to all of them.
    """

    full_state_update = False
    sums: Tensor

    def __init__(self) -> None:
        super().__init__(sync_on_compute=False)  # Every rank already sees every episode.
        self.add_state("sums", torch.zeros(4), dist_reduce_fx="sum")

    def update(self, hits: float, samples: int) -> None:
        share = hits / samples
        self.sums += self.sums.new_tensor([1, samples, share, share**2])

    def compute(self) -> Estimate:
        problems, samples, total, squares = self.sums.tolist()
        mean = total / problems
        variance = squares / problems - mean**2
        n = problems
        if variance > 1e-6:
            n = min(max(problems * mean * (1 - mean) / variance, problems), samples)
        centre = (mean + _Z**2 / (2 * n)) / (1 + _Z**2 / n)
        half = _Z * math.sqrt(mean * (1 - mean) / n + (_Z / (2 * n)) ** 2) / (1 + _Z**2 / n)
        return Estimate(mean, max(centre - half, 0.0), min(centre + half, 1.0))


def mean_interval(values: Sequence[float]) -> Estimate:
    """Student's interval. His quantile comes from its series in the degrees of freedom."""
    mean, df = fmean(values), len(values) - 1
    if not df:
        return Estimate(mean, -math.inf, math.inf)
    t = {1: 12.706, 2: 4.303}.get(
        df, _Z + 2.3723 / df + 2.8225 / df**2 + 2.556 / df**3 + 1.6 / df**4
    )
    half = t * stdev(values) / math.sqrt(df + 1)
    return Estimate(mean, mean - half, mean + half)


def sum_interval(parts: Sequence[Estimate]) -> Estimate:
    """Of estimates that are independent of each other."""
    mean = sum(part.mean for part in parts)
    below = math.hypot(*(part.mean - part.low for part in parts))
    return Estimate(mean, mean - below, mean + math.hypot(*(p.high - p.mean for p in parts)))
