"""Rollback's paired test."""

import pytest
from scipy import stats

from benchmarks.rollback import share_rolled_back
from lightning_cohort.evaluation.best import BestMetric
from lightning_cohort.evaluation.falls import FallTest, early_validations, validation_count

TEST = FallTest(BestMetric("accuracy"), {}, 13)


def right(count, problems=100):
    return {(str(n), n): float(n < count) for n in range(problems)}


def test_validations_are_denser_at_the_start():
    assert sorted(early_validations(100)) == [3, 6, 12, 25, 50]
    assert early_validations(10) == [5]
    assert validation_count(95, 10, with_early=True) == len([0, 5, *range(10, 95, 10), 95])
    assert validation_count(4, 10, with_early=True) == 2


@pytest.mark.slow
@pytest.mark.parametrize("problems", [50, 500])
def test_a_healthy_policy_is_seldom_rolled_back_and_a_fallen_one_nearly_always(problems):
    assert share_rolled_back(problems, 0.3, 0.0, 300) <= 0.05
    assert share_rolled_back(problems, 0.1, 2.5 / problems**0.5, 20) >= 0.9


@pytest.mark.parametrize("lost", range(1, 25))
def test_no_fall_is_clear_that_a_paired_t_test_doubts(lost):
    now, then = right(60 - lost), right(60)
    p = stats.ttest_rel([*now.values()], [*then.values()], alternative="less").pvalue
    assert TEST.is_clearly_worse(now, then) <= (p < 0.025)
    assert TEST.is_clearly_worse(now, then) >= (p < 0.01)


@pytest.mark.parametrize(
    ("now", "is_last", "is_again", "expected"),
    [
        (40, False, False, True),
        (53, False, False, False),
        (53, True, False, True),
        (59, True, False, False),
        (55, False, True, True),
        (61, False, True, False),
        (61, True, True, True),
        (62, True, True, False),
    ],
)
def test_the_last_validation_and_a_second_fall_need_less_evidence(now, is_last, is_again, expected):
    found = TEST.has_fallen(right(now), right(62), right(60), is_last=is_last, is_again=is_again)
    assert found == expected


def test_a_penalty_falls_by_rising():
    test = FallTest(BestMetric("rewards/length", -1), {"length": -1.0}, 13)
    assert test.is_clearly_worse(right(90), right(10))
    assert test.is_better(right(10), right(90))
    assert not test.is_clearly_worse(right(10), right(90))
