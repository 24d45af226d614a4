"""The learning half of a step: from scored episodes to new weights, for all the policies."""

from dataclasses import replace
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING

from lightning_cohort.core import ranks
from lightning_cohort.core.console import warn, working_on
from lightning_cohort.core.errors import OutOfMemory, require
from lightning_cohort.core.hashing import derive_seed, run_seed
from lightning_cohort.evaluation.rollouts import rollout_metrics
from lightning_cohort.objective.advantages import token_advantages
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.records import Episode, Turn
from lightning_cohort.training.step_kl import Displacement
from lightning_cohort.training.update import PolicyUpdate

if TYPE_CHECKING:
    from lightning_cohort.training.module import CohortModule


class TrainingStep:
    """One batch's updates, with the guards around them.

    Attributes:
        failure: Memory ran out while `step_kl` was measured. The optimizer's step cannot be
            undone by then, so the step is completed, and the module raises this afterwards.
    """

    def __init__(self, module: "CohortModule", loss: LossSettings) -> None:
        self._module = module
        self._loss = loss
        self._number = module.global_step + 1
        self.failure: OutOfMemory | None = None

    def train_on(self, episodes: list[Episode], imitated: list[Turn]) -> dict[str, float]:
        """Update the policies, and return the step's metrics."""
        module = self._module
        advantages = token_advantages(episodes, self._loss.scale_advantages)
        # This calls the user's task, so it runs while a failure still leaves the weights unchanged.
        metrics = rollout_metrics(episodes, module.collector.training_task)
        sampling = module.rollout.sampling
        if module.method.requirements.supervised:  # The rollout's settings are then validation's.
            sampling = replace(sampling, temperature=1.0, top_p=1.0)
        updates = {
            name: PolicyUpdate(
                policy,
                [turn for episode in episodes for turn in episode.by(name)],
                advantages,
                self._loss,
                sampling=sampling,
                max_length=module.rollout.max_new_tokens,
                limits=module.sampler.limits,
                imitated=[turn for turn in imitated if turn.policy == name],
                minibatch_size=module.optimizer_settings.minibatch_size,
                seed=derive_seed(run_seed(), "minibatches", module.global_step, name),
                step=self._number,
            )
            for name, policy in module.cohort.local_policies.items()
        }
        self._update_weights(list(updates.values()))
        of_updates = {
            f"train/{name}/{key}": value
            for name, update in updates.items()
            for key, value in update.metrics.items()
        }
        return of_updates | metrics

    def _update_weights(self, updates: list[PolicyUpdate]) -> None:
        """Right-align minibatches, so every policy takes part in the last optimizer step."""
        module, stepper = self._module, self._module.stepper
        decay = self._ema_decay() if module.cohort.averages else 1.0
        count = max(len(update.minibatches) for update in updates)
        for update in updates:
            update.measure_start(with_old=count > 1)
        stepper.follow_rates()
        learning = {each.policy.name: each for each in updates if each.policy.is_learning}
        moves = {k: Displacement(v) for k, v in learning.items() if module.rates[k].is_auto}
        total = count * module.optimizer_settings.updates_per_step
        for number in range(total):
            for update in updates:
                if (own := number % count - count + len(update.minibatches)) >= 0:
                    stepper.backward(module, update, own)
                if number == 0:
                    ranks.on_each(partial(self._guard_sampler_gap, update, update.sampler_gap()))
            stepper.step(module, ends_batch=number == total - 1)
        for name, update in learning.items():
            update.metrics |= stepper.metrics[name]
            update.metrics |= self._settle(update, moves.get(name))
            if module.validation.rollback:
                update.metrics["rolled_back"] = 0.0
        stepper.follow_rates()
        for average in module.cohort.averages.values():
            average.update(decay)
        module.is_mid_update = False
        module.cohort.version += 1

    def _settle(self, update: PolicyUpdate, moved: Displacement | None) -> dict[str, float]:
        """Measure a policy's step. Under `lr: auto`, one that cannot be measured is taken back."""
        name = update.policy.name
        if self.failure is None:
            try:
                rate = self._module.rates[name]
                with working_on(f"step {self._number}, measuring how far {name} moved"):
                    return rate.settle(update, moved, update.metrics["lr"], self._number)
            except OutOfMemory as error:
                self.failure = error
        if moved is None:
            return {}
        moved.scale(0.0)
        warn(f"step {self._number}: the update of policy '{name}' was not measured, and is undone.")
        return {"step_kl": 0.0, "lr": 0.0}

    def _ema_decay(self) -> float:
        method = self._module.method
        decay = method.ema_decay(self._number / self._module.trainer.max_steps)
        require(
            isinstance(decay, Real) and 0 <= float(decay) <= 1,
            f"{type(method).__name__}.ema_decay returned {decay!r}. Return a number from 0 "
            "to 1, such as 0.99.",
        )
        return decay

    def _guard_sampler_gap(self, update: PolicyUpdate, gap: float | None) -> None:
        if gap is None:
            return
        update.metrics["sampler_gap"] = gap
        limit = self._module.rollout.max_sampler_gap or update.policy.base.sampler_gap_limit
        require(
            gap <= limit,
            f"Step {self._number}: the sampler and the trainer disagree about policy "
            f"'{update.policy.name}'. Their log-probs differ by {gap:.3g} a token (sampler_gap), "
            f"over the limit of {limit:g}, so the update would be wrong and was not made. A vLLM "
            "server needs the trainer's dtype and quantization, and --logprobs-mode "
            "processed_logprobs. Otherwise try model.rollout.engine transformers, with "
            "model.share_prompts false and trainer.precision 32-true. If the gap is only "
            "rounding, raise model.rollout.max_sampler_gap.",
        )
