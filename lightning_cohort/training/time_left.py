"""Estimate the rest of a run from the times in its metrics, which a resume keeps."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from lightning_cohort.core.console import format_duration
from lightning_cohort.records import Metrics

_RECENT_STEPS = 10


class TimeLeft(NamedTuple):
    """In seconds.

    Attributes:
        current: The part of `total` for the step or validation that comes next.
        lacks_validations: Some are to come, and none has been timed.
    """

    total: float
    current: float
    lacks_validations: bool

    def describe(self, spent: float = 0.0) -> str:
        """`spent` is how long the current step or validation has run."""
        text = f"{format_duration(self.total - min(spent, self.current))} left"
        return f"{text}, plus validation" if self.lacks_validations else text


def time_left(
    rows: Metrics, start: int, done: int, max_steps: int, validations: Sequence[int], interim: float
) -> TimeLeft | None:
    """None until a step has been timed.

    Args:
        start: The step from which this process went on.
        validations: The steps after which one is still to come.
        interim: The size of a validation in mid-run, as a share of the first or the last one.
            Only those two also sample replies to vote over.
    """
    timed = [
        n for n in range(max(0, done - _RECENT_STEPS), done + 1) if "time/step" in rows.get(n, ())
    ]
    if not timed:
        return None
    # A process's first step includes warming up, and an earlier one may have had other hardware.
    timed = [n for n in timed if n > start + 1] or [n for n in timed if n > start] or timed
    step = fmean(rows[n]["time/step"] for n in timed)
    taken = {n: row["time/validation"] for n, row in rows.items() if "time/validation" in row}
    latest = max(taken, default=0)
    between = taken[latest] if latest else taken.get(0, 0.0) * interim
    last = taken.get(0, between / interim)
    seconds = [last if n >= max_steps else between for n in validations]
    current = seconds[0] if done in validations else step
    total = (max_steps - done) * step + sum(seconds)
    return TimeLeft(total, current, bool(validations) and not taken)
