"""Simulate rollback's test: how often a healthy policy fails it, and how large a fall it finds.

    python -m benchmarks.rollback

A run has 200 steps and the default validations. A reply is right if its problem's easiness, the
policy's skill and some noise add up to over 0. A healthy policy stays at an accuracy of 0.5, which
is the hardest case: one that improves is rolled back less often.
"""

import argparse
import math

import numpy as np
from scipy import special

from lightning_cohort.evaluation.best import BestMetric
from lightning_cohort.evaluation.falls import FallTest, validation_count

_VALIDATIONS = validation_count(200, 20, with_early=True)
_TEST = FallTest(BestMetric("accuracy"), {}, _VALIDATIONS)
_POWER = 0.8


def is_rolled_back(rng: np.random.Generator, problems: int, churn: float, fall: float) -> bool:
    """One run, whose accuracy is lower by `fall` in its second half.

    Args:
        churn: The share of problems on which two validations of a healthy policy differ.
    """
    shared = math.cos(math.pi * churn)  # The correlation that gives this churn
    easiness = rng.normal(0, math.sqrt(shared), problems)
    keys = [(str(n), n) for n in range(problems)]

    def validate(accuracy: float) -> dict[tuple[str, int], float]:
        noise = rng.normal(special.ndtri(accuracy), math.sqrt(1 - shared), problems)
        return dict(zip(keys, (1.0 * (easiness + noise > 0)).tolist(), strict=True))

    start = best = validate(0.5)
    for number in range(2, _VALIDATIONS + 1):
        now = validate(0.5 - fall * (2 * number > _VALIDATIONS))
        if _TEST.is_better(now, best):
            best = now
        elif _TEST.has_fallen(now, best, start, is_last=number == _VALIDATIONS, is_again=False):
            return True
    return False


def share_rolled_back(problems: int, churn: float, fall: float, runs: int) -> float:
    rng = np.random.default_rng(0)
    return sum(is_rolled_back(rng, problems, churn, fall) for _ in range(runs)) / runs


def detectable_fall(problems: int, churn: float, runs: int) -> float:
    """The smallest fall, in hundredths, that is undone in 80% of runs."""
    low, high = 0, 48
    while high - low > 1:
        middle = (low + high) // 2
        is_found = share_rolled_back(problems, churn, middle / 100, runs) >= _POWER
        low, high = (low, middle) if is_found else (middle, high)
    return high / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    for problems in (50, 200, 500):
        for churn in (0.1, 0.3):
            false = share_rolled_back(problems, churn, 0.0, runs)
            fall = detectable_fall(problems, churn, runs // 5)
            print(
                f"{problems} problems, {churn:.0%} of answers changing: a healthy policy is rolled "
                f"back in {false:.1%} of runs, and a fall of {fall:.2f} in {_POWER:.0%}",
                flush=True,
            )


if __name__ == "__main__":
    main()
