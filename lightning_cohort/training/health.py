"""Callbacks that warn when a run is not learning what it should."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from lightning import Callback

from lightning_cohort.core.console import warn
from lightning_cohort.evaluation.conditions import History
from lightning_cohort.evaluation.health import HealthMonitor, Trend
from lightning_cohort.records import Batch, Metrics

_CONSTANT_STEPS = 3


class HealthWarnings(Callback):
    def __init__(self) -> None:
        self._monitor = HealthMonitor()

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        for name in pl_module.cohort.local_policies:
            answers = [[turn.answer for turn in episode.by(name)] for episode in batch.episodes]
            for message in self._monitor.warnings(
                trainer.global_step, name, batch.metrics, answers
            ):
                warn(message)


class ConstantRewardWarnings(Callback):
    """Beside a function that works, one that is broken would go unnoticed."""

    def __init__(self) -> None:
        self._steps = 0
        self._values: dict[str, set[float]] = defaultdict(set)

    def on_train_batch_end(
        self, trainer: Any, pl_module: Any, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._steps += 1
        if self._steps > _CONSTANT_STEPS:
            return
        for turn in (turn for episode in batch.episodes for turn in episode.turns):
            for name, value in turn.rewards.items():
                self._values[name].add(value)
        if self._steps < _CONSTANT_STEPS and trainer.global_step < trainer.max_steps:
            return
        for name in pl_module.collector.scoring.rewards.functions:
            if len(self._values[name]) <= 1:
                warn(
                    f"step {trainer.global_step}: the reward function '{name}' has only given "
                    f"{min(self._values[name], default=None)} so far, which teaches nothing. If "
                    "that is unexpected, check the types that it compares. With dialogues or "
                    'tools, a reply\'s text is completion[-1]["content"].'
                )


class DeclineWarnings(Callback):
    """`rows` are the run's metrics by step, so a score from before a resume counts too."""

    def __init__(self, rows: Metrics, read_history: Callable[[], History] = dict) -> None:
        self._rows, self._read_history = rows, read_history
        self._trends: dict[str, Trend] = {}

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        now, history = pl_module.completed_steps, self._read_history()
        for name in pl_module.cohort.local_policies:
            if name not in self._trends:  # The earlier rows are read only once.
                self._trends[name] = Trend(name)
                for step in sorted(step for step in self._rows if step < now):
                    self._trends[name].add(step, self._rows[step], history)
            if message := self._trends[name].add(now, self._rows.get(now, {}), history):
                warn(message)


class MethodWarnings(Callback):
    """Print what the method makes of the run's metrics, those from before a resume included."""

    def __init__(self, rows: Metrics) -> None:
        self._rows = rows

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *args: Any, **kwargs: Any) -> None:
        for message in pl_module.method.metric_warnings(self._rows, trainer.max_steps):
            warn(f"step {trainer.global_step}: {message}")
