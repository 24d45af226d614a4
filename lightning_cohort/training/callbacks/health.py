"""Callbacks that warn when a run is not learning what it should."""

from collections import Counter, defaultdict
from typing import Any

from lightning import Callback, Trainer

from lightning_cohort.core.console import warn
from lightning_cohort.evaluation.health import Trend
from lightning_cohort.records import Batch, Metrics
from lightning_cohort.run.folder import RunFolder
from lightning_cohort.training.module import CohortModule

_FIRST_STEPS = 3
_WHY_UNTRAINED = (
    "has had no turn in any episode. Add its turns to the episodes that `rollout` returns, or set "
    "`frozen: true`.",
    "has had no turn with a reward. See that `score` sets turn.reward, and that the problems have "
    "any labels that it needs.",
    "has had only groups of one turn, which give no advantage. Put a problem's replies in one "
    "Episode, with one `role` and `group`. For a team task's games, use `group_games`.",
)


class UntrainedPolicyWarnings(Callback):
    """Warns if the first steps' episodes could not have trained a policy, whatever it replied."""

    def __init__(self) -> None:
        self._steps = 0
        self._furthest: Counter[str] = Counter()  # By policy, an index into _WHY_UNTRAINED

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: CohortModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._steps += 1
        if self._steps > _FIRST_STEPS:
            return
        for group in (group for episode in batch.episodes for group in episode.groups()):
            if not any(turn.is_scored for turn in group):
                reached = 1
            else:
                reached = 2 if len(group) == 1 and not group[0].spans else 3
            self._furthest[group[0].policy] = max(self._furthest[group[0].policy], reached)
        if self._steps < _FIRST_STEPS and trainer.global_step < trainer.max_steps:
            return
        for policy in pl_module.cohort.trainable:
            if (reached := self._furthest[policy.name]) < len(_WHY_UNTRAINED):
                why = _WHY_UNTRAINED[reached]
                warn(
                    f"step {trainer.global_step}: policy '{policy.name}' is not learning: it {why}"
                )


class ConstantRewardWarnings(Callback):
    """Warns of a reward function that gave only one value in the first steps."""

    def __init__(self) -> None:
        self._steps = 0
        self._values: dict[str, set[float]] = defaultdict(set)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: CohortModule, outputs: Any, batch: Batch, batch_idx: int
    ) -> None:
        self._steps += 1
        if self._steps > _FIRST_STEPS:
            return
        for turn in (turn for episode in batch.episodes for turn in episode.turns):
            for name, value in turn.rewards.items():
                self._values[name].add(value)
        if self._steps < _FIRST_STEPS and trainer.global_step < trainer.max_steps:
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
