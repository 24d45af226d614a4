"""The Lightning module: several policies, one loss, one optimizer."""

import time
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from numbers import Real
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from pydantic import PositiveInt

from lightning_cohort.core import describe, ranks
from lightning_cohort.core.errors import CohortError, on_out_of_memory, require, suggest
from lightning_cohort.core.hashing import derive_seed, run_seed
from lightning_cohort.core.masking import masked
from lightning_cohort.core.validation import build, check_plain_arguments
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.best import best_metric
from lightning_cohort.evaluation.caveats import picked_caveat
from lightning_cohort.evaluation.held_out import HeldOutScores, all_metrics
from lightning_cohort.evaluation.rollouts import rollout_metrics
from lightning_cohort.evaluation.settings import ValidationSettings
from lightning_cohort.methods import Method
from lightning_cohort.objective.advantages import token_advantages
from lightning_cohort.objective.logprobs import STATISTICS
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer_settings import OptimizerSettings, hyperparameters
from lightning_cohort.planning.facts import training_record
from lightning_cohort.planning.prepare import PreparedRun, Schedule, prepare
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.compile_trial import try_compiled_training
from lightning_cohort.policies.policy import by_base
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.records import Batch, Episode, Problem, Teams, Turn
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.run import identity, migrate
from lightning_cohort.tasks import Task
from lightning_cohort.training.learning_rate import LearningRate
from lightning_cohort.training.rollback import Rollback
from lightning_cohort.training.rollout import RolloutCallback
from lightning_cohort.training.step_kl import Displacement
from lightning_cohort.training.step_warnings import HealthWarnings
from lightning_cohort.training.stepper import PolicyStepper
from lightning_cohort.training.stop_if_stalled import StopIfStalled
from lightning_cohort.training.strategies import check_schedule, hardware_of
from lightning_cohort.training.update import PolicyUpdate

_LIMITS_KEY = "lightning_cohort_memory"
_RATES_KEY = "lightning_cohort_rates"


class CohortModule(LightningModule):
    """The policies, and how they are trained."""

    prepared: PreparedRun
    """The run under way, or the last one."""
    _prepared_by: Trainer | None = None
    _record: Mapping[str, Any] | None = None
    _loaded_step = 0

    def __init__(
        self,
        policies: dict[str, PolicySettings],
        method: Method,
        *,
        task: Task | None = None,
        assistants: dict[str, PolicySettings] | None = None,
        rollout: RolloutCallback | None = None,
        loss: LossSettings | None = None,
        optimizer: OptimizerSettings | None = None,
        validation: ValidationSettings | None = None,
        micro_batch_tokens: PositiveInt = 1024,
        gradient_checkpointing: bool = False,
        share_prompts: bool = True,
        torch_compile: bool | None = None,
        allow_changes: list[str] | None = None,
    ) -> None:
        """
        Args:
            policies: The policies by name.
            method: CoRL, Agon, CoSIR, TTRL, CoRewarding, RENT, Intuitor, GRPO, or your own Method.
            task: MathTask, QATask, ChoiceTask, CodeTask, TextTask, or a Task of your own. Null is
                the method's default, which for most is MathTask.
            assistants: Frozen models that a method or task may call by name.
            rollout: How replies are sampled.
            loss: The GRPO loss.
            optimizer: AdamW and its schedule.
            validation: How policies and teams answer held-out problems and new questions.
            micro_batch_tokens: The most tokens in one forward pass of training. It changes
                memory and speed, not the update.
            gradient_checkpointing: Recompute activations in the backward pass, to save memory.
            share_prompts: Compute a group's prompt once. False takes the plain path.
            torch_compile: Compile the models' layers. Null does so on a GPU, in a run that is long
                enough to repay it.
            allow_changes: Differences from the checkpoint to accept, as its error names them.
        """
        super().__init__()
        self.automatic_optimization = False
        require(isinstance(method, Method), "model.method must be a method, such as CoRL().")
        require(isinstance(task, Task | None), "model.task must be a task, such as MathTask().")
        check_plain_arguments(CohortModule.__init__, locals(), "model")
        for name in method.token_stats:
            require(name in STATISTICS, f"token_stats has '{name}'. {suggest(name, STATISTICS)}")
        self.method = method
        self.task = task or method.default_task()()
        self.rollout = build(RolloutCallback, rollout, "model.rollout")
        self.validation = build(ValidationSettings, validation, "model.validation")
        self.micro_batch_tokens = micro_batch_tokens
        self.torch_compile = torch_compile
        self.allow_changes = allow_changes or []
        self._loss = build(LossSettings, loss, "model.loss")
        require(
            (self._loss.soft_punish_cache or 0) <= self.rollout.max_new_tokens,
            "model.loss.soft_punish_cache must not be above model.rollout.max_new_tokens.",
        )
        self.optimizer_settings = build(OptimizerSettings, optimizer, "model.optimizer")
        method.bind(list(policies), self.task)
        self.task = getattr(method, "task", self.task)
        options = {"gradient_checkpointing": gradient_checkpointing, "share_prompts": share_prompts}
        options["with_averages"] = method.requirements.ema
        self.cohort = Cohort(policies, method.initial_noise, assistants=assistants, **options)
        self.sampler = Sampler(self.cohort, self.rollout)
        self.sampler.limits.micro_batch_tokens = micro_batch_tokens
        self.collector = Collector(self.sampler, method, self.task, self._loss)
        self.best_metric = best_metric(self.collector, self.validation.metric_for_best_model)
        self.rollback, self.stall = Rollback(), StopIfStalled()
        self.save_hyperparameters(describe.for_loggers(self.recipe()))

    @property
    def teams(self) -> Teams:
        return self.collector.teams

    def recipe(self) -> dict[str, Any]:
        """The `model` section of a recipe, with no secrets."""
        sections = {
            "policies": {name: policy.settings for name, policy in self.cohort.policies.items()},
            "method": self.method,
            "task": self.task,
            "rollout": self.rollout,
            "loss": self._loss,
            "optimizer": self.optimizer_settings,
            "validation": self.validation,
            "micro_batch_tokens": self.micro_batch_tokens,
            "torch_compile": self.torch_compile,
        }
        if assistants := self.cohort.assistants:
            sections["assistants"] = {name: each.settings for name, each in assistants.items()}
        if type(self) is not CohortModule:
            sections["subclass"] = describe.not_stored(type(self).__name__)
        return masked(describe.describe(sections | self.cohort.options), "model")

    def prepare_run(
        self, trainer: Trainer, data: object, *, training: bool, with_benchmarks: bool = False
    ) -> PreparedRun:
        """Check a fit or a validation by this trainer, and describe it. Nothing is changed."""
        if not isinstance(data, CohortDataModule):
            raise CohortError("Pass a CohortDataModule as `datamodule`.")
        hardware, schedule = hardware_of(trainer), None
        if training:
            check_schedule(trainer, data)
            interval = cast(float, trainer.val_check_interval)
            schedule = Schedule(trainer.max_steps, interval, trainer.world_size)
        return prepare(self, hardware, data, schedule=schedule, with_benchmarks=with_benchmarks)

    def use(self, prepared: PreparedRun, trainer: Trainer | None = None) -> None:
        """Put a prepared run's decisions into effect. Under any other trainer, `setup` prepares."""
        self.prepared, self._prepared_by = prepared, trainer
        if prepared.schedule:
            self._record = prepared.record
        self.validation = prepared.validation
        self.cohort.compiles = bool(self.torch_compile)
        self.collector.columns.decided = prepared.columns
        self.sampler.tasks = [self.task, *(held.task for held in prepared.held_out.values())]
        for name in prepared.shown_images:
            self.cohort.handles[name].is_shown_images = True

    def configure_callbacks(self) -> list[Callback]:
        return [self.rollout, self.method, HealthWarnings(), self.rollback, self.stall]

    def setup(self, stage: str) -> None:
        if self._prepared_by is not self.trainer:
            data = getattr(self.trainer, "datamodule", None)
            self.use(self.prepare_run(self.trainer, data, training=stage == "fit"))
        self.prepared.data.validates_benchmarks = any(self.prepared.held_out)
        self._loaded_step = 0
        self.is_mid_update = False
        if stage == "fit" or not hasattr(self, "rates"):
            settings = self.optimizer_settings
            self.rates = {p.name: LearningRate(p, settings) for p in self.cohort.trainable}
        # These are by design, and no setting of the user's would change them.
        warnings.filterwarnings("ignore", message=r".*module\(s\) in eval mode")
        warnings.filterwarnings("ignore", message="(?s).*sync_dist=True")

    def configure_model(self) -> None:
        self.cohort.load(hardware_of(self.trainer), run_seed())
        if self.prepared.schedule:
            with on_out_of_memory("compiling", "Set model.torch_compile to false."):
                for policies in by_base({p.name: p for p in self.cohort.trainable}):
                    try_compiled_training(policies)
        # torch's DDP reads this. Each rank has loaded the frozen weights, or its shard of them.
        frozen = [
            k for k, p in self.named_parameters(remove_duplicate=False) if not p.requires_grad
        ]
        self._ddp_params_and_buffers_to_ignore = [*frozen, *dict(self.named_buffers())]

    def configure_optimizers(self) -> Any:
        steps = self._loaded_step, self.trainer.max_steps
        settings = self.optimizer_settings
        self.stepper = PolicyStepper(self.cohort.trainable, self.rates, settings, *steps)
        schedule = {"scheduler": self.stepper.scheduler, "interval": "step"}
        return {"optimizer": self.stepper.optimizer, "lr_scheduler": schedule}

    def on_fit_start(self) -> None:
        is_static = getattr(self.trainer.strategy.model, "static_graph", False)
        require(not is_static, "DDP's static_graph cannot be used: each step has other passes.")
        if not self.trainer.ckpt_path:
            self._start_from(None)

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "validate" and not self.trainer.ckpt_path:
            self._start_from(None)

    def _start_from(self, checkpoint: dict[str, Any] | None) -> None:
        """CohortTrainer does this itself, before it writes to its folder."""
        if self._prepared_by is None:
            self.use(self.prepared.starting_from(checkpoint, self.allow_changes))

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        # DDP's own reduction needs every parameter in every backward pass, on every rank. Here a
        # rank may have no loss for a policy, so `PolicyUpdate` sums the gradients.
        no_sync = getattr(self.trainer.strategy, "block_backward_sync", nullcontext)
        advice = "Lower lora.rank, or use the optimizer adamw_8bit."
        with no_sync(), on_out_of_memory("updating", advice):
            batch.metrics |= self._train_on(batch.episodes, batch.imitated)
        batch.metrics["time/step"] = time.perf_counter() - batch.started
        self._log(batch.metrics)
        if self.global_step >= self.trainer.max_steps:
            self.trainer.should_stop = True  # Lightning then validates, on or off the interval.

    def on_train_epoch_end(self) -> None:
        # Lightning takes a StopIteration from any hook for the data's end, and would try forever.
        require(
            self.trainer.should_stop or self.global_step >= self.trainer.max_steps,
            f"A method, task or callback raised StopIteration at step {self.global_step + 1}.",
        )

    def _train_on(self, episodes: list[Episode], imitated: list[Turn]) -> dict[str, float]:
        advantages = token_advantages(episodes, self._loss.scale_advantages)
        # This calls the user's task, so it runs while a failure still leaves the weights unchanged.
        metrics = rollout_metrics(episodes, self.task)
        updates = {
            name: PolicyUpdate(
                policy,
                [turn for episode in episodes for turn in episode.by(name)],
                advantages,
                self._loss,
                sampling=self.rollout.sampling,
                max_length=self.rollout.max_new_tokens,
                limits=self.sampler.limits,
                imitated=[turn for turn in imitated if turn.policy == name],
                minibatch_size=self.optimizer_settings.minibatch_size,
                seed=derive_seed(run_seed(), "minibatches", self.global_step, name),
            )
            for name, policy in self.cohort.local_policies.items()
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
        decay = self._ema_decay() if self.cohort.averages else 1.0
        count = max(len(update.minibatches) for update in updates)
        for update in updates:
            update.measure_start(with_old=count > 1)
        self.stepper.follow_rates()
        learning = {each.policy.name: each for each in updates if each.policy.is_learning}
        moves = {k: Displacement(v) for k, v in learning.items() if self.rates[k].is_auto}
        total = count * self.optimizer_settings.updates_per_step
        for number in range(total):
            for update in updates:
                if (own := number % count - count + len(update.minibatches)) >= 0:
                    self.stepper.backward(self, update, own)
                if number == 0:
                    ranks.on_each(partial(self._guard_sampler_gap, update, update.sampler_gap()))
            self.stepper.step(self, ends_batch=number == total - 1)
        for name, update in learning.items():
            update.metrics |= self.stepper.metrics[name]
            lr = update.metrics["lr"]
            update.metrics |= self.rates[name].settle(update, moves.get(name), lr, self.global_step)
            if self.validation.rollback:
                update.metrics["rolled_back"] = 0.0
        self.stepper.follow_rates()
        for average in self.cohort.averages.values():
            average.update(decay)
        self.is_mid_update = False
        self.cohort.version += 1

    def _ema_decay(self) -> float:
        decay = self.method.ema_decay((self.global_step + 1) / self.trainer.max_steps)
        require(
            isinstance(decay, Real) and 0 <= float(decay) <= 1,
            f"{type(self.method).__name__}.ema_decay returned {decay!r}. Return a number from 0 "
            "to 1, such as 0.99.",
        )
        return decay

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.is_mid_update = True
        self.stepper.clip()

    def _guard_sampler_gap(self, update: PolicyUpdate, gap: float | None) -> None:
        if gap is None:
            return
        update.metrics["sampler_gap"] = gap
        limit = self.rollout.max_sampler_gap or update.policy.base.sampler_gap_limit
        require(
            gap <= limit,
            f"Step {self.global_step + 1}: the sampler and the trainer disagree about policy "
            f"'{update.policy.name}'. Their log-probs differ by {gap:.3g} a token (sampler_gap), "
            f"over the limit of {limit:g}, so the update would be wrong and was not made. A vLLM "
            "server needs the trainer's dtype and quantization, and --logprobs-mode "
            "processed_logprobs. Otherwise try model.rollout.engine transformers, with "
            "model.share_prompts false and trainer.precision 32-true. If the gap is only "
            "rounding, raise model.rollout.max_sampler_gap.",
        )

    def answering(self, problems: Sequence[Problem] = ()) -> HeldOutSet:
        """New questions, to be answered as data.val is."""
        return self.validation.applied_to(HeldOutSet(problems, self.task, 1))

    def on_validation_epoch_start(self) -> None:
        self.method.step = self.completed_steps
        top_p, rewards = self.validation.top_p or self.rollout.top_p, self.collector.scoring.rewards
        sets = self.prepared.held_out
        if self._is_interim_validation:  # A vote costs many times more, and picks no adapter.
            sets = {name: replace(held, with_votes=False) for name, held in sets.items()}
        if "" in sets:
            picked = (f"The adapter to which '{x}' went back" for x in self.rollback.picked_among)
            caveats = [*sets[""].caveats, *map(picked_caveat, picked)]
            sets = {**sets, "": replace(sets[""], caveats=caveats)}
        self.scores = {
            name: HeldOutScores(held, top_p, rewards.weights) for name, held in sets.items()
        }

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        for episode in batch.episodes:
            self.scores[batch.benchmark].update(episode)

    def validate_again(self, batches: Sequence[Batch]) -> None:
        """Replace a validation's episodes and scores, after the weights have changed."""
        self.on_validation_epoch_start()
        for number, batch in enumerate(batches):
            self.prepared.data.on_before_batch_transfer(batch, 0)
            self.rollout.on_validation_batch_start(self.trainer, self, batch, number)
            self.validation_step(batch, number)

    def on_validation_epoch_end(self) -> None:
        self._log(all_metrics(self.scores.values()))

    def _log(self, metrics: dict[str, float]) -> None:
        """Log at every step, and number training and validation alike by the steps completed."""
        self.log_dict(metrics, logger=False, batch_size=1)
        for logger in self.loggers:
            logger.log_metrics(metrics, step=self.completed_steps)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The adapters, by policy. The frozen bases are never stored."""
        return self.cohort.stored_tensors()

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        policies = self.cohort.local_policies
        names = {name: policy.source.architecture.local_name for name, policy in policies.items()}
        self.cohort.restore(migrate.tensors(state_dict, names))

    def restore(self, checkpoint: Mapping[str, Any]) -> None:
        """Load what answering needs with no Trainer: the adapters, and the method's state."""
        self.load_state_dict(checkpoint["state_dict"])
        self.method.step = checkpoint["global_step"]
        if state := checkpoint.get("callbacks", {}).get(self.method.state_key):
            self.method.load_state_dict(state)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        run, optimizer = self.prepared, self.optimizer_settings.name
        record = self._record or training_record(  # A module that has only validated has none.
            self.collector, run.data, optimizer, self.trainer.max_steps, bool(run.shown_images)
        )
        answering = self.validation.as_stored(self.rollout.top_p)
        checkpoint[identity.CHECKPOINT_KEY] = {**record, "validation": answering}
        checkpoint[_RATES_KEY] = {name: rate.state_dict() for name, rate in self.rates.items()}
        checkpoint[_LIMITS_KEY] = {
            "given": self._given_memory,
            "sizes": asdict(self.sampler.limits),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trainer, training = self.trainer, self.trainer.state.fn == "fit"
        self._start_from(checkpoint)
        self._loaded_step = step = checkpoint["global_step"]
        if (limits := checkpoint.get(_LIMITS_KEY)) and limits["given"] == self._given_memory:
            self.sampler.limits.restore(limits["sizes"])
        if training and "optimizer_states" in checkpoint:
            # The recipe's learning rate and schedule win over the checkpoint's.
            checkpoint["lr_schedulers"] = []
            [stored] = checkpoint["optimizer_states"]
            for group, (name, rate) in zip(stored["param_groups"], self.rates.items(), strict=True):
                rate.resume(migrate.rate(checkpoint.get(_RATES_KEY, {}).get(name), group))
                group |= hyperparameters(
                    self.optimizer_settings, rate.peak, step, trainer.max_steps
                )

    @property
    def completed_steps(self) -> int:
        """Lightning's `global_step` stays 0 when it only validates a checkpoint."""
        return self.global_step or self._loaded_step

    @property
    def _is_interim_validation(self) -> bool:
        """Whether more training follows. A callback that monitors a score may end it any time."""
        trainer = self.trainer
        callbacks = getattr(trainer, "callbacks", ())
        may_end = trainer.should_stop or any(getattr(x, "monitor", None) for x in callbacks)
        is_training = self.prepared.schedule is not None
        return is_training and 0 < self.completed_steps < trainer.max_steps and not may_end

    @property
    def _given_memory(self) -> list[object]:
        """The settings and the card that a checkpoint's memory limits hold for."""
        hardware, rollout = hardware_of(self.trainer), self.rollout
        sizes = rollout.kv_cache_gb, rollout.max_new_tokens, self.micro_batch_tokens
        checkpointing = self.cohort.options["gradient_checkpointing"]
        return [*sizes, checkpointing, hardware.precision, hardware.card_bytes]
