"""The search for a learning rate, on made-up curves of KL against the rate."""

import pytest

from lightning_cohort.objective.rate_search import HIGHEST_RATE, default_target, rate_for


@pytest.mark.parametrize("right", [3e-8, 2e-6, 1e-5, 8e-4])
@pytest.mark.parametrize("power", [1.3, 2, 2.6])
@pytest.mark.parametrize("ceiling", [1.0, float("inf")])
def test_it_finds_the_rate_on_any_likely_curve(right, power, ceiling):
    found = rate_for(0.01, lambda x: min(ceiling, 0.01 * (x / right) ** power), 1e-5, 0.0)
    assert found == pytest.approx(right, rel=0.15)


@pytest.mark.parametrize("noise", [0.3, 3, 30])
def test_rounding_noise_above_the_target_does_not_mislead_it(noise):
    def kl_at(rate):
        return 1e-3 * ((rate / 5e-5) ** 2 + 1.3 * noise)  # More noise than was measured

    assert rate_for(1e-3, kl_at, 1e-5, 1e-3 * noise) == pytest.approx(5e-5, rel=0.1)


def test_a_policy_that_barely_moves_gets_a_bounded_rate():
    assert rate_for(0.01, lambda _: 0.0, 1e-5, 0.0) == HIGHEST_RATE


def test_the_default_target_is_for_a_whole_reply_up_to_a_length():
    assert [default_target(n) for n in (5, 100, 200, 4000)] == [0.02, 0.001, 0.0005, 0.0005]
