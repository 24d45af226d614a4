import pytest

from lightning_cohort.training.time_left import time_left

START = {0: {"time/validation": 100.0}, 1: {"time/step": 50.0}}
LATER = START | {2: {"time/step": 8.0}, 3: {"time/step": 12.0, "time/validation": 30.0}}


@pytest.mark.parametrize(
    ("rows", "start", "done", "validations", "seconds"),
    [
        (START, 0, 1, [3, 6, 9], 8 * 50 + 2 * 20 + 100),  # The last one has votes, like the first.
        (LATER, 0, 3, [6, 9], 6 * 10 + 30 + 100),  # The first step was a warm-up.
        (LATER, 3, 3, [6, 9], 6 * 70 / 3 + 30 + 100),  # Just resumed
        (LATER | {4: {"time/step": 2.0}}, 3, 4, [6, 9], 5 * 2 + 30 + 100),  # On a faster machine
    ],
)
def test_it_counts_the_steps_and_each_kind_of_validation(rows, start, done, validations, seconds):
    assert time_left(rows, start, done, 9, validations, 0.2).total == pytest.approx(seconds)


def test_it_says_what_it_does_not_know_and_an_overdue_step_takes_nothing_from_the_others():
    assert time_left({0: START[0]}, 0, 0, 3, [3], 1.0) is None
    left = time_left({1: START[1]}, 0, 1, 3, [3], 1.0)
    assert left.describe(20) == "80 seconds left, plus validation"
    assert left.describe(999) == "50 seconds left, plus validation"
