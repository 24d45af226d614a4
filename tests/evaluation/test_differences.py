"""Intervals over seeds and problems, against scipy and by simulation."""

import numpy as np
import pytest
from scipy import special, stats

from benchmarks.verdicts import false_verdicts, power
from lightning_cohort.evaluation.differences import gain, gain_from_answering, mean_score, verdicts
from lightning_cohort.evaluation.scales import Scale, scale_of
from lightning_cohort.evaluation.text_tables import format_estimate, verdict_notes

SHARE, REWARD = Scale(), Scale(-np.inf, np.inf, 1, False)


def by_seed(matrix, first_seed=0, cluster_size=1):
    return {
        first_seed + seed: {(str(n // cluster_size), n): float(x) for n, x in enumerate(row)}
        for seed, row in enumerate(matrix)
    }


def test_the_parts_are_students_and_a_repeated_problem_narrows_nothing():
    first, second = 5 * np.random.default_rng(0).random((2, 3, 40))
    sides = [by_seed(x.repeat(3, axis=1), 0, 3) for x in (first, second)]
    problems, paired = (stats.ttest_1samp((first - second).mean(n), 0) for n in (0, 1))
    welch = stats.ttest_ind(first.mean(1), second.mean(1), equal_var=False)
    for is_between_arms, seeds in ((False, paired), (True, welch)):
        found = gain(*sides, REWARD, is_between_arms=is_between_arms).estimate
        halves = (test.confidence_interval().high - found.mean for test in (problems, seeds))
        assert found.mean == pytest.approx(first.mean() - second.mean())
        assert found.high - found.mean == pytest.approx(np.hypot(*halves))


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
        score, gap = mean_score(arms[0], SHARE), gain(*arms, SHARE, is_between_arms=True).estimate
        covered += score.low <= truth[0] <= score.high, gap.low <= truth[0] - truth[1] <= gap.high
        widths.append(gap.high - gap.mean)
        errors.append(gap.mean - truth[0] + truth[1])
    assert min(covered) / trials >= 0.93  # 0.95, less twice the simulation's own error
    assert np.median(widths) < (2.2 if seeds != 2 else 6) * 1.96 * np.std(errors)


def test_a_few_problems_that_agree_prove_nothing():
    def outcome(count):
        return verdicts([gain(by_seed([[1] * count]), by_seed([[0] * count]), SHARE)])[0]

    assert [outcome(count) for count in (1, 2, 3, 10)] == ["unclear"] * 3 + ["better (one seed)"]


@pytest.mark.parametrize("seeds", [[2] * 8, [3] * 7, [5, 5], [2, 5, 5], [5, 2, 3, 4]], ids=str)
def test_few_tables_of_equal_arms_hold_a_verdict(seeds):
    assert false_verdicts(seeds, problems=40, spread=0.2, tables=150) <= 0.05


def test_a_large_true_gain_is_found():
    assert min(power(arms=3, seeds=4, problems=200, spread=0.01, tables=20, lead=0.25)) >= 0.9


def test_verdicts_are_holms():
    rng = np.random.default_rng(1)
    for _ in range(30):
        gaps = rng.normal(rng.uniform(0, 0.5, (6, 1)), 1, (6, 200))
        gains = [gain(by_seed([row]), by_seed([0 * row]), REWARD) for row in gaps / 2]
        p = stats.ttest_1samp(gaps, 0, axis=1).pvalue
        adjusted = np.maximum.accumulate(np.sort(p) * np.arange(6, 0, -1))[p.argsort().argsort()]
        assert [verdict != "unclear" for verdict in verdicts(gains)] == list(adjusted < 0.05)


def test_two_arms_get_no_verdict_from_one_seed():
    good, bad = by_seed([[1] * 50] * 3), by_seed([[0] * 50] * 3)
    pairs = (good, bad), ({0: good[0]}, bad), (good, {0: bad[0]})
    assert verdicts([*(gain(*pair, SHARE, is_between_arms=True) for pair in pairs), None]) == [
        *("better", "no verdict", "no verdict", "")
    ]


@pytest.mark.parametrize("metric", ["accuracy", "f1", "reward", "surprisal", "tool_calls", "tax"])
def test_an_interval_is_in_range_and_has_a_width(metric):
    rng = np.random.default_rng(0)
    for _ in range(200):
        seeds, problems, cluster_size = rng.integers(1, 4), rng.choice([1, 2, 5, 3000]), 2
        problems = problems if rng.random() < 0.1 else min(problems, 5)
        values = [[0], [1], [0.5], [0, 1], [0, 0.3, 1]][rng.integers(5)]
        first, second = (
            by_seed(rng.choice(values, (seeds, problems)), 0, cluster_size) for _ in range(2)
        )
        scale = scale_of(metric, values, {})
        score, change = mean_score(first, scale), gain(first, second, scale).estimate
        assert scale.low <= score.low <= score.mean <= score.high <= scale.high
        assert max(-change.low, change.high) <= scale.high - scale.low
        for found in (score, change):
            ends = format_estimate(found, digits=2).partition("[")[2].rstrip("]").split(", ")
            assert found.low < found.high and len(set(ends)) == len(ends)


def test_a_penalty_that_never_applied_cannot_be_positive():
    found = mean_score(by_seed([[0] * 20]), scale_of("reward", [0], {"rude": -2}))
    assert found.low < found.high == 0


def test_the_gain_from_answering():
    assert gain_from_answering((0.4, 0.8), (0.5, 1.0)) == pytest.approx(0.4)
    assert gain_from_answering((0.4, 0.8), (1.0, 1.0)) == 0
    assert gain_from_answering((0.0, 0.3), (0.0, 0.6)) == pytest.approx(0.3)


@pytest.mark.parametrize("verdict", ["better", "better (one seed)", "worse", "unclear"])
def test_a_gain_is_said_to_hold_only_for_its_prompt(verdict):
    notes = " ".join(verdict_notes([(None, verdict)]))
    assert ("prompt and token limit" in notes) == verdict.startswith("better")
