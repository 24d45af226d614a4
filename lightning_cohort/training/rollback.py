"""Undo training that has made a policy worse."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from statistics import fmean
from typing import TYPE_CHECKING, Any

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
_BELOW_START = "its last held-out score was clearly below its start's"


@dataclass
class _Guarded:
    """One policy's way back. The *anchor* is its best adapter, or with no score its start.

    Accuracy falls long before replies collapse, so with no score no later adapter can be trusted.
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

    def mark_picked(self) -> None:
        if self.best and self.step:
            self.picked_among = self.validations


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
        if pl_module.completed_steps >= trainer.max_steps:  # Lightning then skips on_train_end.
            self.on_train_end(trainer, pl_module)

    def on_train_start(self, trainer: Trainer, pl_module: "CohortModule") -> None:
        is_partial = sum(trainer.num_sanity_val_batches) < sum(trainer.num_val_batches)
        if self._is_on and is_partial and not trainer.ckpt_path:
            warn(
                "Not all of data.val was scored before training, so rollback cannot see harm that "
                "is done before the first validation. Set trainer.num_sanity_val_steps to -1."
            )

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: "CohortModule", batch: Batch, batch_idx: int
    ) -> None:
        for policy, guarded, _ in self._each():
            if not guarded.weights:
                self._anchor(policy, trainer.global_step, {})
            if guarded.optimizer is None:
                guarded.optimizer = pl_module.stepper.copy_state(policy)
            elif guarded.is_back:
                pl_module.stepper.restore_state(policy, guarded.optimizer)
            guarded.is_back = False
        if self._is_on:
            step, (interval, with_early) = trainer.global_step + 1, _interval(trainer)
            is_early = with_early and step in early_validations(interval)
            _validate_after(trainer, step, is_early or step % interval == 0)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: "CohortModule", outputs: Any, batch: Batch, _: int
    ) -> None:
        for policy, guarded, watch in self._each():
            watch.add(seen_in(batch.episodes, policy.name))
            if not (collapse := watch.collapse()):
                continue
            _validate_after(trainer, trainer.global_step, True)
            if guarded.best and trainer.enable_validation:
                guarded.collapse = collapse
            else:
                self._roll_back(trainer, policy, collapse)
        self._log_rollbacks()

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
        batches, self._batches = self._batches, []
        self._reviewed_step, self._reviewed_by = step, trainer
        before = len(self.events)
        self._review(trainer)
        if len(self.events) > before:  # The stored scores are always of the weights that are kept.
            pl_module.validate_again(batches)
            self._review(trainer, only_new=True)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: "CohortModule") -> None:
        if pl_module.prepared.schedule:
            self._log_rollbacks()

    def on_train_end(self, trainer: Trainer, pl_module: "CohortModule") -> None:
        """EarlyStopping, for one, ends a run after a validation that did not count as its last."""
        for policy, guarded, _ in self._each():
            if guarded.is_below_start:
                self._roll_back(trainer, policy, _BELOW_START)
                self.owes_validation = True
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
        if trainer.state.fn == "fit" and self._reviewed_by is trainer:
            # This fit began with a validation that the checkpoint owed, and that review stands.
            for guarded in self._guarded.values():
                if guarded.is_back:
                    pl_module.cohort.overwrite(guarded.weights)
            return
        self._load(checkpoint.get(CHECKPOINT_KEY, {}))
        if not pl_module.prepared.schedule:  # `validate` scores what `predict` would answer with.
            for name in replace_harmed(dict(checkpoint), pl_module.cohort.policies):
                pl_module.cohort.overwrite(self._guarded[name].weights)
                self._guarded[name].mark_picked()

    def _load(self, stored: Mapping[str, Any]) -> None:
        self._guarded = {k: _Guarded(**v) for k, v in stored.get("policies", {}).items()}
        self._watches = {k: CollapseWatch(**v) for k, v in stored.get("watches", {}).items()}
        self.events: list[dict[str, Any]] = list(stored.get("events", ()))
        self._reviewed_step = stored.get("reviewed_step")
        self.owes_validation = False
        """Whether a policy went back after the last validation."""

    def _each(self) -> list[tuple[Policy, _Guarded, CollapseWatch]]:
        """The policies that are guarded and still in training."""
        found = []
        for policy in self._module.cohort.trainable if self._is_on else []:
            guarded = self._guarded.setdefault(policy.name, _Guarded())
            if guarded.rollbacks < _FROZEN_AFTER:
                watch = self._watches.setdefault(policy.name, CollapseWatch())
                found.append((policy, guarded, watch))
        return found

    def _review(self, trainer: Trainer, only_new: bool = False) -> None:
        """With `only_new`, only start the scores of the policies that have none."""
        module, scored = self._module, self._module.scores[""]
        step, key = module.completed_steps, module.best_metric.key
        count = validation_count(trainer.max_steps, *_interval(trainer))
        test = FallTest(module.best_metric, module.collector.scoring.rewards.weights, count)
        conditions = fingerprint(module.prepared.conditions(scored.problem_count))
        # The ranks score alike, unless a grader reaches its time limit on only some of them.
        clusters, values = ranks.on_first(scored.by_problem)
        for policy, guarded, _ in self._each():
            own = enumerate(values.get(f"{policy.name}/{key}", ()))
            now = {(clusters[n], n): value for n, value in own if value is not None}
            if only_new and guarded.best:
                continue
            collapse, guarded.collapse = guarded.collapse, None
            if now and guarded.conditions == conditions:
                self._judge(trainer, policy, now, test, collapse)
            elif collapse or (now and guarded.is_below_start):
                self._roll_back(trainer, policy, collapse or _BELOW_START)
                guarded.best, guarded.conditions = {}, ""
            elif now:
                guarded.start, guarded.conditions = now, conditions
                guarded.validations += 1
                self._anchor(policy, step, now)

    def _judge(
        self, trainer: Trainer, policy: Policy, now: ByProblem, test: FallTest, collapse: str | None
    ) -> None:
        guarded, is_last = self._guarded[policy.name], self._is_last(trainer)
        best, start, is_again = guarded.best, guarded.start, guarded.rollbacks > 0
        guarded.validations += 1
        if guarded.is_back:  # These are the anchor's own weights.
            return
        if collapse and not test.is_better(now, start):
            self._roll_back(trainer, policy, collapse)
        elif test.has_fallen(now, best, start, is_last=is_last, is_again=is_again):
            scores = f"from {fmean(best.values()):.3f} to {fmean(now.values()):.3f}"
            self._roll_back(trainer, policy, f"its held-out {test.metric.key} went {scores}")
        else:
            guarded.is_below_start = test.is_clearly_worse(now, start)
            if test.is_better(now, best):
                self._anchor(policy, self._module.completed_steps, now)
            if collapse:  # The score shows that the change was no harm.
                self._watches[policy.name] = CollapseWatch()

    def _is_last(self, trainer: Trainer) -> bool:
        return trainer.should_stop or self._module.completed_steps >= trainer.max_steps

    def _anchor(self, policy: Policy, step: int, scores: ByProblem) -> None:
        guarded = self._guarded[policy.name]
        guarded.best = scores
        if guarded.is_back:  # The weights are the anchor's already.
            return
        guarded.step, guarded.optimizer = step, None
        guarded.weights = {
            key: tensor.to("cpu", copy=True)
            for key, tensor in self._module.cohort.stored_tensors().items()
            if key.startswith((f"{policy.name}/adapter/", f"{policy.name}/average/"))
        }

    def _roll_back(self, trainer: Trainer, policy: Policy, reason: str) -> None:
        guarded, step = self._guarded[policy.name], self._module.completed_steps
        self._module.cohort.overwrite(guarded.weights)
        self._watches[policy.name].restart()
        # A run that is made longer later must not find a policy frozen for a last small dip.
        is_last = self._is_last(trainer)
        guarded.rollbacks = 1 if is_last else guarded.rollbacks + 1
        guarded.is_back, guarded.is_below_start = True, False
        guarded.mark_picked()
        adapter = f"its adapter of step {guarded.step}" if guarded.step else "its start"
        message = f"policy '{policy.name}' went back to {adapter}, because {reason}."
        if guarded.rollbacks == _FROZEN_AFTER:
            message += " That was the second time, so it was frozen."
        elif not is_last:
            message += " Its learning rate was halved."
        event = {"step": step, "policy": policy.name, "to_step": guarded.step, "message": message}
        self.events.append(event)
        if self._module.method.requirements.supervised:
            message += " Try fewer steps, a lower model.optimizer.lr, or more data."
        elif not self._module.rates[policy.name].is_auto:
            message += " If its rate is too high, a run with model.optimizer.lr auto avoids that."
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
            if not self._is_last(trainer):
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


def planned_validations(trainer: Trainer, module: "CohortModule") -> list[int]:
    """The steps after which a run validates, if nothing goes wrong."""
    (interval, with_early), end = _interval(trainer), trainer.max_steps
    early = early_validations(interval) if with_early and module.validation.rollback else []
    return sorted({*(step for step in early if step < end), *range(interval, end, interval), end})


def _validate_after(trainer: Trainer, step: int, is_due: bool) -> None:
    """Lightning validates after a step that `val_check_batch` divides."""
    if trainer.check_val_every_n_epoch is None:
        trainer.val_check_batch = 1 if is_due else step + 1


def replace_harmed(checkpoint: dict[str, Any], policies: Collection[str]) -> dict[str, int]:
    """Give each of these policies that scored below its start its best adapter, in `checkpoint`.

    A run that was interrupted may hold such a policy. Returns the best adapters' steps.
    """
    steps = {}
    for name, stored in checkpoint.get(CHECKPOINT_KEY, {}).get("policies", {}).items():
        if name in policies and stored["is_below_start"]:
            checkpoint["state_dict"] = checkpoint["state_dict"] | stored["weights"]
            steps[name] = stored["step"]
            warn(
                f"Policy '{name}' scored clearly below its start in its last validation, so its "
                f"best adapter, of step {stored['step']}, takes its place."
            )
    return steps
