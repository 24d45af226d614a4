"""Callbacks that warn when a run is not learning what it should."""

from itertools import chain
from typing import Any

from lightning import Callback, Trainer

from lightning_cohort.core.console import warn
from lightning_cohort.evaluation.health import Trend
from lightning_cohort.records import Batch, Metrics, Turn
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.module import CohortModule

_FIRST_STEPS = 3


class FirstStepsWarnings(Callback):
    """Warns of a policy that the first steps could not train, and of a constant reward function."""

    def __init__(self) -> None:
        self._steps = 0
        self._groups: list[list[Turn]] = []

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: CohortModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._steps += 1
        if self._steps > _FIRST_STEPS:
            return
        self._groups += [group for episode in batch.episodes for group in episode.groups()]
        if self._steps < _FIRST_STEPS and trainer.global_step < trainer.max_steps:
            return
        groups, self._groups = self._groups, []
        for name in (policy.name for policy in pl_module.cohort.trainable):
            if why := _why_untrained([group for group in groups if group[0].policy == name]):
                warn(f"step {trainer.global_step}: policy '{name}' is not learning: {why}")
        for name in pl_module.collector.scoring.rewards.functions:
            values = {turn.rewards[name] for turn in chain(*groups) if name in turn.rewards}
            if len(values) <= 1:
                warn(
                    f"step {trainer.global_step}: the reward function '{name}' has only given "
                    f"{min(values, default=None)} so far, which teaches nothing. If "
                    "that is unexpected, check the types that it compares. With dialogues or "
                    'tools, a reply\'s text is completion[-1]["content"].'
                )


def _why_untrained(groups: list[list[Turn]]) -> str | None:
    """Why a policy's groups could give no advantage, whatever it had replied."""
    if not groups:
        return (
            "it has had no turn in any episode. See that `rollout` asks it and returns its "
            "turns, or set `frozen: true`."
        )
    scored = [group for group in groups if any(turn.is_scored for turn in group)]
    if not scored:
        return (
            "it has had no turn with a reward. See that `score` sets turn.reward, and that the "
            "problems have any labels that it needs."
        )
    if all(len(group) == 1 and not group[0].spans for group in scored):
        return (
            "it has had only groups of one turn, which give no advantage. Put a problem's replies "
            "in one Episode, with one `role` and `group`. For team games, use `group_games`."
        )
    return None


class DeclineWarnings(Callback):
    """Warns when held-out accuracy falls. `rows` include the metrics from before a resume."""

    def __init__(self, folder: RunFolder, rows: Metrics) -> None:
        self._folder, self._rows = folder, rows
        self._trends: dict[str, Trend] = {}

    def on_validation_end(self, trainer: Trainer, pl_module: CohortModule) -> None:
        now, history = pl_module.completed_steps, self._folder.conditions()
        for name in pl_module.cohort.local_policies:
            if name not in self._trends:  # The earlier rows are read only once.
                self._trends[name] = Trend(name)
                for step in sorted(step for step in self._rows if step < now):
                    self._trends[name].add(step, self._rows[step], history)
            if message := self._trends[name].add(now, self._rows.get(now, {}), history):
                warn(message)


class MethodWarnings(Callback):
    """Prints the method's `metric_warnings`, and stores them for the report."""

    def __init__(self, folder: RunFolder, rows: Metrics) -> None:
        self._folder, self._rows = folder, rows

    def on_train_batch_end(self, trainer: Trainer, pl_module: CohortModule, *_: Any) -> None:
        for message in pl_module.method.metric_warnings(self._rows, trainer.max_steps):
            warn(f"step {trainer.global_step}: {message}")
            self._folder.save_warning(trainer.global_step, str(message))
