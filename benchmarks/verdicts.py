"""Simulate `compare`'s tables: how often equal arms get a verdict, and a true gain is found.

    python -m benchmarks.verdicts

Each arm has two policies. A greedy reply is right by a logistic function of its problem's
difficulty, its arm, and its seed's luck, so accuracies are near 0.5.
"""

import argparse
from collections.abc import Sequence

import numpy as np
from scipy import special

from lightning_cohort.evaluation.differences import UNCLEAR, BySeed, gain, verdicts
from lightning_cohort.evaluation.scales import Scale

_DIFFICULTY = 1.5  # Its standard deviation, in logits
_ACCURACY_PER_LOGIT = 0.1763  # The slope of the mean accuracy near 0.5, at that difficulty
_POLICIES = 2


def _runs(rng: np.random.Generator, easiness: np.ndarray, seeds: int, spread: float) -> BySeed:
    luck = rng.normal(0, spread / _ACCURACY_PER_LOGIT, (seeds, 1))
    right = rng.random((seeds, len(easiness))) < special.expit(easiness + luck)
    problems = [(str(n), n) for n in range(len(easiness))]
    return {
        n: dict(zip(problems, row, strict=True)) for n, row in enumerate((1.0 * right).tolist())
    }


def false_verdicts(
    seeds: Sequence[int], problems: int, spread: float, tables: int, seed: int = 0
) -> float:
    """The share of tables of equal arms that hold any verdict.

    Args:
        seeds: Each arm's number of them. The first arm is the baseline.
        spread: The standard deviation of a run's true accuracy between seeds.
    """
    rng, found = np.random.default_rng(seed), 0
    for _ in range(tables):
        easiness, differences = rng.normal(0, _DIFFICULTY, problems), []
        for _ in range(_POLICIES):
            baseline, *arms = (_runs(rng, easiness, count, spread) for count in seeds)
            differences += [gain(arm, baseline, Scale(), is_between_arms=True) for arm in arms]
        found += {*verdicts(differences)} != {UNCLEAR}
    return found / tables


def power(
    arms: int, seeds: int, problems: int, spread: float, tables: int, lead: float = 0.05
) -> tuple[float, float]:
    """How often a policy's true `lead` is found: over the baseline's, and over its own start.

    One arm has that lead in both policies. The others, and the start, are equal to the baseline.
    """
    rng, found = np.random.default_rng(0), np.zeros(2)
    shifts = [0.0, lead / _ACCURACY_PER_LOGIT, *[0.0] * (arms - 2)]
    for _ in range(tables):
        easiness, gains = rng.normal(0, _DIFFICULTY, problems), []
        for _ in range(_POLICIES):
            start = dict.fromkeys(range(seeds), _runs(rng, easiness, 1, 0.0)[0])
            baseline, *others = (_runs(rng, easiness + shift, seeds, spread) for shift in shifts)
            for arm in others:
                gains.append(gain(arm, baseline, Scale(), is_between_arms=True))
                gains.append(gain(arm, start, Scale()))
            gains.append(gain(baseline, start, Scale()))
        found += [verdict == "better" for verdict in verdicts(gains)[:2]]
    return tuple(found / tables)


def smallest_clear_gain(problems: int, rows: int) -> float:
    """Of one run, in a table of so many rows, if one problem in twenty becomes wrong."""
    before, lost = np.arange(problems) < problems / 2, problems // 20
    after = before.copy()
    after[:lost] = False
    for place in range(problems // 2, problems):
        after[place] = True
        sides = ({0: {(str(n), n): float(x) for n, x in enumerate(y)}} for y in (after, before))
        found = gain(*sides, Scale())
        if after.sum() > before.sum() and found.is_clear(rows):
            break
    return after.mean() - before.mean()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tables", type=int, default=500, help="for each figure (default: 500)")
    tables = parser.parse_args().tables
    print("The smallest gain that one run shows clearly, in a table of 1 row / of 3")
    for problems in (60, 200, 500):
        gains = (f"{smallest_clear_gain(problems, rows):.3f}" for rows in (1, 3))
        print(f"  {problems} problems: {' / '.join(gains)}")
    print("Tables of equal arms with any verdict: 100 problems, at a seed spread of 0.01 / 0.15")
    for first, others in ((2, 2), (3, 3), (4, 4), (5, 5), (2, 5), (5, 2), (3, 4)):
        cells = []
        for arms in (2, 4, 8):
            seeds = [first, *[others] * (arms - 1)]
            rates = (false_verdicts(seeds, 100, spread, tables) for spread in (0.01, 0.15))
            cells.append(f"{arms} arms: {' / '.join(f'{rate:.1%}' for rate in rates)}")
        print(f"  {first} seeds against {others}: {', '.join(cells)}", flush=True)
    print("A true gain of 0.05 is found, over the baseline / over the start, at a spread of 0.01")
    for arms, seeds in ((2, 2), (2, 3), (2, 5), (7, 3), (7, 5)):
        cells = []
        for problems in (200, 1000, 3000):
            rates = power(arms, seeds, problems, 0.01, tables // 5)
            cells.append(f"{problems} problems: {' / '.join(f'{rate:.0%}' for rate in rates)}")
        print(f"  {arms} arms, {seeds} seeds: {', '.join(cells)}", flush=True)


if __name__ == "__main__":
    main()
