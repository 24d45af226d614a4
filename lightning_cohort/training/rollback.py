"""Undo training that has made a policy worse."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any, cast

from lightning import Callback, Trainer
from torch import Tensor

from lightning_cohort.core import ranks
from lightning_cohort.core.console import say, warn
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.evaluation.collapse import CollapseWatch, seen_in
from lightning_cohort.evaluation.differences import ByProblem
from lightning_cohort.evaluation.falls import FallTest, early_validations, validation_count
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Batch

if TYPE_CHECKING:
    from lightning_cohort.training.module import CohortModule

CHECKPOINT_KEY = "lightning_cohort_rollback"
_FROZEN_AFTER = 2


@dataclass
class _Guarded:
    """One policy's way back. The *anchor* is its best adapter, or with no score its last sound one.

    A validation may run without an optimizer, so the optimizer's state is saved and restored only
    before the next update.

    Attributes:
        step: The anchor's step.
        weights: The anchor, under a checkpoint's names.
        optimizer: The optimizer's state at the anchor. None until the next update.
        best: The anchor's held-out scores, as `start` has the first ones. Empty with no score.
        conditions: A hash of how those were scored.
        is_back: Whether the policy went back, and has not been updated since.
        is_below_start: Whether its last validation was clearly worse than its first.
        collapse: A collapse that the next validation is to judge.
        picked_among: The validations from which a restored anchor was picked.
    """

    step: int = 0
    weights: dict[str, Tensor] = field(default_factory=dict)
    optimizer: list[dict[str, Any]] | None = None
    best: ByProblem = field(default_factory=dict)
    start: ByProblem = field(default_factory=dict)
    conditions: str = ""
    validations: int = 0
    rollbacks: int = 0
    is_back: bool = False
    is_below_start: bool = False
    collapse: str | None = None
    picked_among: int = 1


class Rollback(Callback):
    """CohortModule adds this callback. `events` has each rollback's step, policy and message."""

    _reviewed_step: int | None

    def __init__(self) -> None:
        self._load({})
        self._reviewed_by: Trainer | None = None
        self._batches: list[Batch] = []

    @property
    def picked_among(self) -> dict[str, int]:
        """For each policy that went back to an adapter picked on data.val, among how many."""
        return {k: each.picked_among for k, each in self._guarded.items() if each.picked_among > 1}

    def setup(self, trainer: Trainer, pl_module: "CohortModule", stage: str) -> None:
        self._module, self._is_on = pl_module, pl_module.validation.rollback
        if stage == "fit" and self._reviewed_by is not trainer:
            self._load({})

    def on_fit_start(self, trainer: Trainer, pl_module: "CohortModule") -> None:
        if not self._is_on:  # A run that is resumed without rollback trains every policy again.
            for guarded in self._guarded.values():
                vars(guarded).update(vars(_Guarded(picked_among=guarded.picked_among)))
        self._apply(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: "CohortModule", batch: Batch, batch_idx: int
    ) -> None:
        """The batch has been sampled, and the weights that sampled it are about to change."""
        step = trainer.global_step
        for policy, guarded, watch in self._each():
            is_due = not guarded.best and any(
                self._is_scheduled(trainer, n) for n in range(guarded.step + 1, step + 1)
            )
            if guarded.is_back:
                pl_module.stepper.restore_state(policy, cast(list[Any], guarded.optimizer))
                guarded.is_back = False
            elif not guarded.weights or (
                is_due and watch.is_sound(seen_in(batch.episodes, policy.name))
            ):
                self._anchor(policy, step)
            if guarded.optimizer is None:
                guarded.optimizer = pl_module.stepper.copy_state(policy)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: "CohortModule", outputs: Any, batch: Batch, _: int
    ) -> None:
        if not self._is_on:
            return
        step, has_collapsed = trainer.global_step, False
        for policy, guarded, watch in self._each():
            watch.add(seen_in(batch.episodes, policy.name))
            if collapse := watch.collapse():
                has_collapsed = True
                if guarded.best and trainer.enable_validation:
                    guarded.collapse = collapse
                else:
                    self._roll_back(trainer, policy, collapse)
        self._log_rollbacks()
        # Lightning validates if this divides the step.
        is_due = has_collapsed or self._is_scheduled(trainer, step)
        if trainer.check_val_every_n_epoch is None:
            trainer.val_check_batch = 1 if is_due else step + 1

    def on_validation_start(self, trainer: Trainer, pl_module: "CohortModule") -> None:
        self._batches = []

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: "CohortModule", outputs: Any, batch: Batch, *_: Any
    ) -> None:
        """Review the last batch, before any callback stores the scores."""
        step = pl_module.completed_steps
        if not (self._is_on and pl_module.prepared.schedule) or self._reviewed_step == step:
            return
        self._batches.append(batch)
        planned = (
            trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        )
        if len(self._batches) < sum(planned):
            return
        batches, self._batches, before = self._batches, [], len(self.events)
        self._review(trainer)
        self._reviewed_step, self._reviewed_by = step, trainer
        if len(self.events) > before:  # The stored scores are always of the weights that are kept.
            pl_module.validate_again(batches)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: "CohortModule") -> None:
        if pl_module.prepared.schedule:
            self._log_rollbacks()

    def on_train_end(self, trainer: Trainer, pl_module: "CohortModule") -> None:
        """A callback such as EarlyStopping ends a run after its last validation was reviewed."""
        for policy, guarded, _ in self._each():
            if guarded.is_below_start:
                self._roll_back(trainer, policy, "its last held-out score is below its start's")
        self._log_rollbacks()

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: "CohortModule", checkpoint: dict[str, Any]
    ) -> None:
        checkpoint[CHECKPOINT_KEY] = {
            "policies": {name: dict(vars(each)) for name, each in self._guarded.items()},
            "watches": {name: dict(vars(each)) for name, each in self._watches.items()},
            "events": list(self.events),
            "reviewed_step": self._reviewed_step,
        }

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: "CohortModule", checkpoint: dict[str, Any]
    ) -> None:
        if trainer.state.fn != "fit" or self._reviewed_by is not trainer:
            self._load(checkpoint.get(CHECKPOINT_KEY, {}))
            return
        # This fit began with a validation that the checkpoint owed, and that review stands.
        for guarded in self._guarded.values():
            if guarded.is_back:
                pl_module.cohort.overwrite(guarded.weights)

    def _load(self, stored: Mapping[str, Any]) -> None:
        self._guarded = {k: _Guarded(**v) for k, v in stored.get("policies", {}).items()}
        self._watches = {k: CollapseWatch(**v) for k, v in stored.get("watches", {}).items()}
        self.events: list[dict[str, Any]] = list(stored.get("events", ()))
        self._reviewed_step = stored.get("reviewed_step")

    def _each(self) -> list[tuple[Policy, _Guarded, CollapseWatch]]:
        """The policies that are guarded and still in training."""
        found = []
        for policy in self._module.cohort.trainable if self._is_on else []:
            guarded = self._guarded.setdefault(policy.name, _Guarded())
            if guarded.rollbacks < _FROZEN_AFTER:
                watch = self._watches.setdefault(policy.name, CollapseWatch())
                found.append((policy, guarded, watch))
        return found

    def _is_scheduled(self, trainer: Trainer, step: int) -> bool:
        interval, with_early = _interval(trainer)
        return step % interval == 0 or (with_early and step in early_validations(interval))

    def _review(self, trainer: Trainer) -> None:
        module, scored = self._module, self._module.scores[""]
        step, key = module.completed_steps, module.best_metric.key
        count = validation_count(trainer.max_steps, *_interval(trainer))
        test = FallTest(module.best_metric, module.collector.scoring.rewards.weights, count)
        conditions = fingerprint(module.prepared.conditions(scored.problem_count))
        is_last = trainer.should_stop or step >= trainer.max_steps
        # The ranks score alike, unless a grader reaches its time limit on only some of them.
        clusters, values = ranks.on_first(scored.by_problem)
        for policy, guarded, _ in self._each():
            own = enumerate(values.get(f"{policy.name}/{key}", ()))
            now = {(clusters[n], n): value for n, value in own if value is not None}
            if not now or guarded.conditions != conditions:
                guarded.best, guarded.start, guarded.conditions = {}, now, conditions
            collapse, guarded.collapse, guarded.is_below_start = guarded.collapse, None, False
            guarded.validations += 1
            if not now:
                continue
            if not guarded.best or test.is_better(now, guarded.best):
                self._anchor(policy, step, now)
            elif collapse and not test.is_better(now, guarded.start):
                self._roll_back(trainer, policy, collapse)
                continue
            elif test.has_fallen(
                now, guarded.best, guarded.start, is_last=is_last, is_again=guarded.rollbacks > 0
            ):
                scores = f"from {fmean(guarded.best.values()):.3f} to {fmean(now.values()):.3f}"
                self._roll_back(trainer, policy, f"its held-out {key} went {scores}")
                continue
            guarded.is_below_start = test.is_clearly_worse(now, guarded.start)
            if collapse:  # The score shows that the change was no harm.
                self._watches[policy.name] = CollapseWatch()

    def _anchor(self, policy: Policy, step: int, scores: ByProblem | None = None) -> None:
        guarded = self._guarded[policy.name]
        guarded.step, guarded.best = step, scores or {}
        if guarded.is_back:  # The weights are the anchor's, and the optimizer is not yet.
            return
        guarded.optimizer = None
        guarded.weights = {
            key: tensor.to("cpu", copy=True)
            for key, tensor in self._module.cohort.stored_tensors().items()
            if key.startswith((f"{policy.name}/adapter/", f"{policy.name}/average/"))
        }

    def _roll_back(self, trainer: Trainer, policy: Policy, reason: str) -> None:
        guarded, step = self._guarded[policy.name], self._module.completed_steps
        self._module.cohort.overwrite(guarded.weights)
        self._watches[policy.name].recent = []
        guarded.rollbacks += 1
        guarded.is_back, guarded.is_below_start = True, False
        if guarded.best and guarded.step:
            guarded.picked_among = guarded.validations
        adapter = f"its adapter of step {guarded.step}" if guarded.step else "its start"
        message = f"policy '{policy.name}' went back to {adapter}, because {reason}."
        if not trainer.should_stop and step < trainer.max_steps:
            if guarded.rollbacks < _FROZEN_AFTER:
                message += " It goes on with half its learning rate."
            else:
                message += " This is the second time, so it is frozen, and still replies to others."
        self.events.append({"step": step, "policy": policy.name, "message": message})
        warn(f"step {step}: {message}")
        self._apply(trainer)

    def _apply(self, trainer: Trainer) -> None:
        """Give each policy the rate, or the freezing, that its rollbacks call for."""
        policies = self._module.cohort.trainable
        for policy in policies:
            count = self._guarded.get(policy.name, _Guarded()).rollbacks
            self._module.rates[policy.name].factor = 0.5 ** min(count, 1)
            policy.is_stopped = count >= _FROZEN_AFTER
        if all(policy.is_stopped for policy in policies):
            if not trainer.should_stop and self._module.completed_steps < trainer.max_steps:
                say(
                    "Every policy is frozen, so the run ends here. To train on all the same, "
                    "resume it with --model.validation.rollback false."
                )
            trainer.should_stop = True

    def _log_rollbacks(self) -> None:
        step = self._module.completed_steps
        metrics = {
            f"train/{x['policy']}/rolled_back": 1.0 for x in self.events if x["step"] == step
        }
        for logger in self._module.loggers if metrics else []:
            logger.log_metrics(metrics, step=step)


def _interval(trainer: Trainer) -> tuple[int, bool]:
    """The steps between validations, and whether there are early ones too."""
    interval = trainer.val_check_interval
    steps = interval if isinstance(interval, int) else trainer.max_steps
    return steps, getattr(trainer, "validates_early", False)


def deployable(
    checkpoint: Mapping[str, Any], policies: Collection[str]
) -> tuple[dict[str, Tensor], dict[str, int]]:
    """A checkpoint's tensors, with the best adapter of each policy that scored below its start.

    A run that was interrupted may hold such a policy. Also returns those adapters' steps.
    """
    tensors, steps = dict(checkpoint["state_dict"]), {}
    for name, stored in checkpoint.get(CHECKPOINT_KEY, {}).get("policies", {}).items():
        if name in policies and stored["is_below_start"]:
            tensors |= stored["weights"]
            steps[name] = stored["step"]
            warn(
                f"Policy '{name}' scored clearly below its start in its last validation, so its "
                f"best adapter, of step {stored['step']}, takes its place."
            )
    return tensors, steps
