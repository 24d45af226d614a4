"""End a run in which no policy can learn."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from lightning import Callback, Trainer

from lightning_cohort.core import ranks
from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import require
from lightning_cohort.evaluation.stalls import StallWatch
from lightning_cohort.records import Batch

if TYPE_CHECKING:
    from lightning_cohort.training.module import CohortModule


class StopIfStalled(Callback):
    """A run that never learned fails. One that has stopped learning ends, and sets `reason`."""

    def __init__(self) -> None:
        self._watches: dict[str, StallWatch] = {}
        self.reason: str | None = None

    def setup(self, trainer: Trainer, pl_module: "CohortModule", stage: str) -> None:
        if stage == "fit":
            self._watches, self.reason = {}, None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: "CohortModule", outputs: Any, batch: Batch, _: int
    ) -> None:
        if pl_module.method.requirements.supervised:  # Every demonstration gives a signal.
            return
        # Reward functions, or a method that takes no stand on labels, may reward other things.
        has_functions = bool(pl_module.collector.scoring.rewards)
        needs_answers = pl_module.method.labels != "optional" and not has_functions
        causes = {}
        for name in (policy.name for policy in pl_module.cohort.trainable if policy.is_learning):
            prefix, watch = f"train/{name}/", self._watches.setdefault(name, StallWatch())
            groups = sum(group[0].policy == name for e in batch.episodes for group in e.groups())
            own = {k.removeprefix(prefix): v for k, v in batch.metrics.items() if prefix in k}
            watch.add(own, max(groups, len(batch.problems)))
            causes[name] = watch.cause(needs_answers)
        # The ranks' metrics may differ where a grader reached its time limit.
        causes = ranks.on_first(lambda: causes)
        if trainer.should_stop or not all(causes.values()):
            return
        for watch in self._watches.values():
            watch.steps = []  # A resumed run gets a new chance.
        lines = "".join(f"\n  Policy '{name}': {cause}" for name, cause in causes.items())
        has_learned = any(watch.has_learned for watch in self._watches.values())
        failure = f"The run cannot learn, so it stopped after step {trainer.global_step}.{lines}"
        ranks.on_first(lambda: require(has_learned, failure))
        self.reason = f"The run ends early, since no policy is learning any more.{lines}"
        warn(f"step {trainer.global_step}: {self.reason}")
        trainer.should_stop = True

    def state_dict(self) -> dict[str, Any]:
        return {name: asdict(watch) for name, watch in self._watches.items()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._watches = {name: StallWatch(**state) for name, state in state_dict.items()}
