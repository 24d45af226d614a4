"""A warning that Agon's bonus does so little that the run is its own cooperative control."""

from collections.abc import Iterator
from statistics import fmean
from typing import Any

from lightning import Callback

from lightning_cohort.core.console import warn
from lightning_cohort.records import Metrics

_KEY = "train/agon/bonus_changed_groups"
_FIRST_STEP, _WINDOW = 10, 50
_LEAST_SHARE = 0.1


class IdleBonusWarnings(Callback):
    """`rows` are the run's metrics by step, so those from before a resume count too."""

    def __init__(self, rows: Metrics) -> None:
        self._rows = rows

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *args: Any, **kwargs: Any) -> None:
        if message := _warning(self._rows, trainer.global_step, trainer.max_steps):
            warn(message)


def idle_bonus(rows: Metrics) -> Iterator[str]:
    last = max(rows, default=0)
    return filter(None, (_warning(rows, step, last) for step in sorted(rows)))


def _warning(rows: Metrics, step: int, last_step: int) -> str | None:
    if step % _WINDOW != min(_FIRST_STEP, last_step):
        return None
    recent = (rows.get(number, {}) for number in range(step - _WINDOW + 1, step + 1))
    shares = [row[_KEY] for row in recent if _KEY in row]
    if not shares or fmean(shares) >= _LEAST_SHARE:
        return None
    return (
        f"step {step}: Agon's bonus changed the advantages in {fmean(shares):.0%} of the "
        f"challenger's groups over the last {len(shares)} steps, so this run is close to its "
        "cooperative control. The bonus needs a group with a right challenge to a right draft and "
        "another to a wrong one. Choose problems that both rivals solve about half the time, or "
        "raise group_size."
    )
