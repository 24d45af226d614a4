"""The Lightning module: several policies, one loss, one optimizer."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from typing import Any, cast

import torch
from lightning import Callback, LightningModule, Trainer
from pydantic import PositiveInt

from lightning_cohort.core import describe, ranks
from lightning_cohort.core.errors import CohortError, on_out_of_memory, require, suggest
from lightning_cohort.core.hashing import run_seed
from lightning_cohort.core.masking import masked
from lightning_cohort.core.validation import build, check_plain_arguments
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.evaluation.best import best_metric
from lightning_cohort.evaluation.caveats import picked_caveat
from lightning_cohort.evaluation.held_out import HeldOutScores, all_metrics
from lightning_cohort.evaluation.settings import ValidationSettings
from lightning_cohort.methods import Method
from lightning_cohort.objective.logprobs import STATISTICS
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer_settings import OptimizerSettings, hyperparameters
from lightning_cohort.planning.duration import chosen_paths
from lightning_cohort.planning.export_facts import record_export_facts
from lightning_cohort.planning.facts import training_record
from lightning_cohort.planning.pass_size import pass_tokens
from lightning_cohort.planning.prepare import PreparedRun, Schedule, prepare
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.compile_trial import try_compiled_training
from lightning_cohort.policies.policy import by_base
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.records import Batch, Problem, Teams
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.sampler import Sampler
from lightning_cohort.run import identity, migrate
from lightning_cohort.tasks import Task
from lightning_cohort.training.learning_rate import LearningRate
from lightning_cohort.training.loggers import log_metrics
from lightning_cohort.training.meter import Meter
from lightning_cohort.training.rollback import Rollback
from lightning_cohort.training.rollout import RolloutCallback
from lightning_cohort.training.step import TrainingStep
from lightning_cohort.training.step_warnings import HealthWarnings
from lightning_cohort.training.stepper import PolicyStepper
from lightning_cohort.training.stop_if_stalled import StopIfStalled
from lightning_cohort.training.strategies import check_schedule, hardware_of
from lightning_cohort.training.supervised_settings import check_supervised_settings

_LIMITS_KEY = "lightning_cohort_memory"
_RATES_KEY = "lightning_cohort_rates"


class CohortModule(LightningModule):
    """The policies, and how they are trained."""

    prepared: PreparedRun
    """The run under way, or the last one."""
    _prepared_by: Trainer | None = None
    _record: Mapping[str, Any] | None = None
    _loaded_step = 0
    _failure: CohortError | None = None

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
        micro_batch_tokens: PositiveInt | None = None,
        gradient_checkpointing: bool = False,
        share_prompts: bool = True,
        torch_compile: bool | None = None,
        allow_changes: list[str] | None = None,
    ) -> None:
        """
        Args:
            policies: The policies by name.
            method: A name, or `class_path` and `init_args`. See docs/methods.md.
            task: Given like `method`. Null is MathTask, but RatingTableTask for CoSIR (SplitQATask
                with an `evaluator`), and TextTask for GRPO with `reward_funcs`.
            assistants: Frozen helper models by name, such as a judge or a teacher. They take a
                policy's keys, are never validated or saved, and ignore `rollout.stop`.
            rollout: How replies are sampled.
            loss: The GRPO loss.
            optimizer: AdamW and its schedule.
            validation: How policies and teams answer held-out problems and new questions.
            micro_batch_tokens: The tokens in one forward and backward pass. A longer sample gets a
                pass of its own. It changes the update only in int8. Null sizes it from the device
                and the models.
            gradient_checkpointing: Recompute activations in the backward pass, to save memory.
            share_prompts: Compute a group's prompt once, and sample with continuous batching. False
                uses the model's own attention and cache.
            torch_compile: Compile the models' layers. Null does so on a GPU, in a run that is long
                enough to repay it.
            allow_changes: Differences from the checkpoint to accept when resuming, as its error
                names them.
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
        check_supervised_settings(method, self.rollout, self._loss, self.optimizer_settings)
        method.bind(list(policies), self.task)
        self.task = getattr(method, "task", self.task)
        options = {"gradient_checkpointing": gradient_checkpointing, "share_prompts": share_prompts}
        options["with_averages"] = method.requirements.ema
        self.cohort = Cohort(policies, method.initial_noise, assistants=assistants, **options)
        self.sampler = Sampler(self.cohort, self.rollout)
        self._start_passes_at(micro_batch_tokens or self.sampler.limits.micro_batch_tokens)
        self.collector = Collector(self.sampler, method, self.task, self._loss)
        self.best_metric = best_metric(self.collector, self.validation.metric_for_best_model)
        self.rollback, self.stall, self._meter = Rollback(), StopIfStalled(), Meter()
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
            self._start_passes_at(min(ranks.gather(pass_tokens(prepared))))
        self.validation = prepared.validation
        asked = self.validation.metric_for_best_model
        self.best_metric = best_metric(self.collector, asked, prepared.held_out.get(""))
        self.cohort.compiles = all(ranks.gather(chosen_paths(prepared).is_compiled))
        self.collector.columns.decided = prepared.columns
        self.sampler.tasks = [self.task, *(held.task for held in prepared.held_out.values())]
        for name in prepared.shown_images:
            self.cohort.handles[name].is_shown_images = True

    def _start_passes_at(self, tokens: int) -> None:
        """The limit may be halved later, and a checkpoint stores both sizes."""
        self._first_pass_tokens = self.sampler.limits.micro_batch_tokens = tokens

    def configure_callbacks(self) -> list[Callback]:
        return [self._meter, self.rollout, self.method, HealthWarnings(), self.rollback, self.stall]

    def setup(self, stage: str) -> None:
        if self._prepared_by is not self.trainer:
            data = getattr(self.trainer, "datamodule", None)
            self.use(self.prepare_run(self.trainer, data, training=stage == "fit"))
        self.prepared.data.validates_benchmarks = any(self.prepared.held_out)
        self._loaded_step = 0
        self.is_mid_update = False
        if stage == "fit" or not hasattr(self, "rates"):
            settings = self.optimizer_settings, self.method.requirements.supervised
            self.rates = {p.name: LearningRate(p, *settings) for p in self.cohort.trainable}
        # These are by design, and no setting of the user's would change them.
        warnings.filterwarnings("ignore", message=r".*module\(s\) in eval mode")
        warnings.filterwarnings("ignore", message="(?s).*sync_dist=True")

    def configure_model(self) -> None:
        self.cohort.load(hardware_of(self.trainer), run_seed())
        if self.prepared.schedule:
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
        step = TrainingStep(self, self._loss)
        with no_sync(), on_out_of_memory("updating", advice):
            batch.metrics |= step.train_on(batch.episodes, batch.imitated)
        self._failure = step.failure
        batch.metrics |= self._meter.of_step(batch)
        self._log(batch.metrics)
        if self.global_step >= self.trainer.max_steps:
            self.trainer.should_stop = True  # Lightning then validates, on or off the interval.

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self._failure:  # The callbacks have completed the step, so it will be saved.
            raise self._failure

    def on_train_epoch_end(self) -> None:
        # Lightning takes a StopIteration from any hook for the data's end, and would try forever.
        require(
            self.trainer.should_stop or self.global_step >= self.trainer.max_steps,
            f"A method, task or callback raised StopIteration at step {self.global_step + 1}.",
        )

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self.is_mid_update = True
        self.stepper.clip()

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
        seconds = self._meter.of_validation() if self.prepared.schedule else {}
        self._log(all_metrics(self.scores.values()) | seconds)

    def _log(self, metrics: dict[str, float]) -> None:
        """Log at every step, and number training and validation alike by the steps completed."""
        self.log_dict(metrics, logger=False, batch_size=1)
        log_metrics(self.loggers, metrics, self.completed_steps)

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
        if not (record := self._record):  # A module that has only validated has none.
            steps, has_images = self.trainer.max_steps, bool(run.shown_images)
            record = training_record(self.collector, run.data, optimizer, steps, has_images)
            record["export"] = record_export_facts(
                self.collector, run.data, run.validation, run.hardware
            )
        answering = self.validation.as_stored(self.rollout.top_p)
        checkpoint[identity.CHECKPOINT_KEY] = {**record, "validation": answering}
        checkpoint[_RATES_KEY] = {name: rate.state_dict() for name, rate in self.rates.items()}
        checkpoint[_LIMITS_KEY] = {
            "given": self._given_memory(self._first_pass_tokens),
            "sizes": asdict(self.sampler.limits),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        trainer, training = self.trainer, self.trainer.state.fn == "fit"
        self._start_from(checkpoint)
        self._loaded_step = step = checkpoint["global_step"]
        if limits := checkpoint.get(_LIMITS_KEY):
            self._restore_limits(limits["given"], limits["sizes"])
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

    def _restore_limits(self, given: list[Any], sizes: Mapping[str, int]) -> None:
        """A null `micro_batch_tokens` accepts whichever size the checkpoint's run began with."""
        _, _, began_with, *_ = given
        tokens = self.micro_batch_tokens or began_with
        if given == self._given_memory(tokens):
            self._start_passes_at(tokens)
            self.sampler.limits.restore(sizes)

    def _given_memory(self, tokens: int) -> list[object]:
        """The settings and the card that a checkpoint's memory limits hold for."""
        hardware, rollout = hardware_of(self.trainer), self.rollout
        sizes = rollout.kv_cache_gb, rollout.max_new_tokens, tokens
        checkpointing = self.cohort.options["gradient_checkpointing"]
        return [*sizes, checkpointing, hardware.precision, hardware.card_bytes]
