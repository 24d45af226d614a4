"""Held-out scores, with confidence intervals."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics import Metric

from lightning_cohort.errors import require
from lightning_cohort.records import Episode, Turn
from lightning_cohort.tasks import Task

_Z = 1.959964  # 95%
SCORES = ("accuracy", "pass_at_k", "maj_at_k", "answered")


@dataclass(kw_only=True)
class ValidationSettings:
    """How held-out problems are sampled.

    Args:
        samples: Replies per problem and policy: the k of pass@k and maj@k.
        temperature: Null is the rollout's, and 0 is greedy.
    """

    samples: int = 4
    temperature: float | None = None

    def __post_init__(self) -> None:
        require(self.samples >= 1, "samples must be at least 1.")
        require((self.temperature or 0) >= 0, "temperature must not be negative.")
        if self.temperature == 0:
            self.samples = 1  # Greedy replies are all the same.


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

    def update(self, hits: int, samples: int) -> None:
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


class HeldOutScores:
    """One validation's scores. A reply on which the grader failed counts as wrong."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._scores: dict[str, dict[str, Proportion]] = {}

    def update(self, episode: Episode) -> None:
        for name, turns in episode.finals.items():
            scores = self._scores.setdefault(name, {key: Proportion() for key in SCORES})
            scores["answered"].update(sum(turn.answer is not None for turn in turns), len(turns))
            if episode.problem.answer is None:
                continue
            right = sum(bool(self._task.check(turn, episode.problem)) for turn in turns)
            vote = Turn(name, answer=self._task.tally([turn.answer for turn in turns]).answer)
            scores["accuracy"].update(right, len(turns))
            scores["pass_at_k"].update(int(right > 0), 1)
            scores["maj_at_k"].update(int(bool(self._task.check(vote, episode.problem))), 1)

    def compute(self) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, scores in self._scores.items():
            for key, score in scores.items():
                if score.update_called:
                    keys = (f"val/{name}/{key}{end}" for end in ("", "_low", "_high"))
                    metrics |= zip(keys, score.compute(), strict=True)
        return metrics
