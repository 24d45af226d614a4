"""Intervals over seeds and problems, against scipy and by simulation."""

import numpy as np
import pytest
from scipy import special, stats

from lightning_cohort.evaluation.differences import (
    gain_from_answering,
    mean_score,
    paired_difference,
    verdict,
)


def by_seed(matrix, first_seed=0, cluster_size=1):
    return {
        first_seed + seed: {(str(n // cluster_size), n): float(x) for n, x in enumerate(row)}
        for seed, row in enumerate(matrix)
    }


def test_the_parts_are_students_and_a_repeated_problem_narrows_nothing():
    first, second = 5 * np.random.default_rng(0).random((2, 3, 40))
    found = paired_difference(*(by_seed(x.repeat(3, axis=1), 0, 3) for x in (first, second)))
    ends = [stats.ttest_1samp((first - second).mean(n), 0).confidence_interval() for n in (0, 1)]
    assert found.mean == pytest.approx(first.mean() - second.mean())
    assert found.high - found.mean == pytest.approx(np.hypot(*(x.high - found.mean for x in ends)))


@pytest.mark.parametrize(
    ("seeds", "problems", "seed_spread", "other_seeds", "cluster_size", "level"),
    [
        (3, 60, 0.0, 0, 1, 0),
        (3, 60, 0.5, 0, 1, 0),
        (2, 60, 1.0, 0, 1, 0),
        (5, 8, 0.2, 0, 1, 0),
        (3, 60, 0.5, 9, 1, 0),
        (5, 60, 0.1, 0, 6, 0),
        (1, 60, 0.0, 0, 1, 0),
        (1, 20, 0.0, 0, 1, 3),
    ],
)
def test_the_intervals_cover(seeds, problems, seed_spread, other_seeds, cluster_size, level):
    """A reply is right by a probit of its problem's difficulty, its seed, and its arm."""
    rng, trials = np.random.default_rng(0), 400
    truth = special.ndtr(np.array([level + 0.4, level]) / np.sqrt(3 + seed_spread**2))
    covered, widths, errors = np.zeros(2), [], []
    for _ in range(trials):
        shared, *own = rng.normal(size=(3, problems // cluster_size)).repeat(cluster_size, axis=1)
        arms = []
        for shift, suits, first in zip((level + 0.4, level), own, (0, other_seeds), strict=True):
            luck = seed_spread * rng.normal(size=(seeds, 1)) + rng.normal(size=(seeds, problems))
            arms.append(by_seed(shift + shared + suits + luck > 0, first, cluster_size))
        score, gap = mean_score(arms[0]), paired_difference(*arms)
        covered += score.low <= truth[0] <= score.high, gap.low <= truth[0] - truth[1] <= gap.high
        widths.append(gap.high - gap.mean)
        errors.append(gap.mean - truth[0] + truth[1])
    assert min(covered) / trials >= 0.93  # 0.95, less twice the simulation's own error
    assert np.median(widths) < (2.2 if seeds != 2 else 6) * 1.96 * np.std(errors)


def test_a_few_problems_that_agree_prove_nothing():
    def outcome(count):
        return verdict(paired_difference(by_seed([[1] * count]), by_seed([[0] * count])))

    assert [outcome(count) for count in (1, 2, 3, 10)] == ["unclear"] * 3 + ["better"]


def test_the_gain_from_answering():
    assert gain_from_answering((0.4, 0.8), (0.5, 1.0)) == pytest.approx(0.4)
    assert gain_from_answering((0.4, 0.8), (1.0, 1.0)) == 0
    assert gain_from_answering((0.0, 0.3), (0.0, 0.6)) == pytest.approx(0.3)
