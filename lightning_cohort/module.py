"""The Lightning module: several policies, one loss, one optimizer."""

import time
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from lightning import Callback, LightningModule

from lightning_cohort import identity, ranks
from lightning_cohort.data.datamodule import BenchmarkSettings
from lightning_cohort.errors import on_out_of_memory, require, suggest
from lightning_cohort.evaluation.health import HealthWarnings
from lightning_cohort.evaluation.held_out import (
    HeldOutScores,
    HeldOutSet,
    ValidationSettings,
    all_metrics,
)
from lightning_cohort.evaluation.rollouts import rollout_metrics
from lightning_cohort.hardware import DTYPES, Sharded
from lightning_cohort.hashing import run_seed
from lightning_cohort.methods import Method
from lightning_cohort.objective.advantages import token_advantages
from lightning_cohort.objective.logprobs import STATISTICS
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer import OptimizerSettings
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.preflight import check_run
from lightning_cohort.records import Batch, Episode, Teams, Turn
from lightning_cohort.rollout.callback import RolloutCallback
from lightning_cohort.rollout.imitation import Imitation
from lightning_cohort.settings import build
from lightning_cohort.stepper import Stepper
from lightning_cohort.tasks import MathTask, Task
from lightning_cohort.trainer import CohortTrainer
from lightning_cohort.update import PolicyUpdate


class CohortModule(LightningModule):
    """The policies, and how they are trained."""

    _loaded_step = 0

    def __init__(
        self,
        policies: dict[str, PolicySettings],
        method: Method,
        *,
        task: Task | None = None,
        rollout: RolloutCallback | None = None,
        loss: LossSettings | None = None,
        optimizer: OptimizerSettings | None = None,
        validation: ValidationSettings | None = None,
        micro_batch_tokens: int = 1024,
        gradient_checkpointing: bool = False,
        share_prompts: bool = True,
        allow_changes: list[str] | None = None,
    ) -> None:
        """
        Args:
            policies: The policies by name.
            method: CoRL, Agon, CoSIR, TTRL, RENT, Intuitor, GRPO, or a Method of your own.
            task: MathTask (the default), ChoiceTask, CodeTask, or a Task of your own.
            rollout: How replies are sampled.
            loss: The GRPO loss.
            optimizer: AdamW and its schedule.
            validation: How held-out problems are sampled.
            micro_batch_tokens: The most tokens in one forward pass of training. It changes
                memory and speed, not the update.
            gradient_checkpointing: Recompute activations in the backward pass, to save memory.
            share_prompts: Compute a group's prompt once. False takes the plain path.
            allow_changes: Differences from the checkpoint to accept, as its error names them.
        """
        super().__init__()
        self.automatic_optimization = False
        require(isinstance(method, Method), "model.method must be a method, such as CoRL().")
        require(micro_batch_tokens >= 1, "model.micro_batch_tokens must be at least 1.")
        for name in method.token_stats:
            require(name in STATISTICS, f"token_stats has '{name}'. {suggest(name, STATISTICS)}")
        self.method = method
        self.task = task or MathTask()
        self.rollout = build(RolloutCallback, rollout, "model.rollout")
        self.validation = build(ValidationSettings, validation, "model.validation")
        self.micro_batch_tokens = micro_batch_tokens
        self.allow_changes = allow_changes or []
        self._loss = build(LossSettings, loss, "model.loss")
        self.optimizer_settings = build(OptimizerSettings, optimizer, "model.optimizer")
        self.gradient_checkpointing = gradient_checkpointing
        self.base_options = {
            "gradient_checkpointing": gradient_checkpointing,
            "share_prompts": share_prompts,
        }
        method.bind(list(policies), self.task)
        self.task = getattr(method, "task", self.task)
        self.cohort = Cohort(
            {
                k: build(
                    PolicySettings, {"model": v} if isinstance(v, str) else v, f"model.policies.{k}"
                )
                for k, v in policies.items()
            },
            method.initial_noise,
        )

    @property
    def teams(self) -> Teams:
        """All that validation scores: each policy alone, and the method's teams."""
        alone = {name: [name] for name in self.cohort.policies}
        return alone | {k: v for k, v in self.method.teams().items() if k not in alone}

    def configure_callbacks(self) -> list[Callback]:
        return [Imitation(), self.rollout, self.method, HealthWarnings()]

    def setup(self, stage: str) -> None:
        if not isinstance(self.trainer, CohortTrainer):  # That one checks before it takes a folder.
            check_run(self, self._data, self.trainer, training=stage == "fit")
        self._loaded_step = 0
        self.has_uncounted_update = False
        # These are by design, and no setting of the user's would change them.
        warnings.filterwarnings("ignore", message=r".*module\(s\) in eval mode")
        warnings.filterwarnings("ignore", message=".*does not have many workers")
        warnings.filterwarnings("ignore", message="(?s).*sync_dist=True")

    def configure_model(self) -> None:
        strategy = self.trainer.strategy
        mesh = strategy.device_mesh["data_parallel"] if isinstance(strategy, Sharded) else None
        dtype = DTYPES[self.trainer.precision]
        self.cohort.load(strategy.root_device, dtype, run_seed(), mesh, **self.base_options)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self._stepper = Stepper(self.cohort.trainable, self.optimizer_settings)
        return self._stepper.optimizer

    def training_step(self, batch: Batch, batch_idx: int) -> None:
        # Ranks score alike, unless a grader meets its time limit on some only.
        batch.episodes = ranks.on_first(lambda: batch.episodes)
        with on_out_of_memory("updating", "Lower lora.rank, or use the optimizer adamw_8bit."):
            batch.metrics |= self._train_on(batch.episodes, batch.imitated)
        batch.metrics |= rollout_metrics(batch.episodes, self.task)
        batch.metrics["time/step"] = time.perf_counter() - batch.started
        self._log(batch.metrics)
        if self.global_step >= self.trainer.max_steps:
            self.trainer.should_stop = True  # Lightning then validates, on or off the interval.

    def on_train_epoch_end(self) -> None:
        # Lightning takes a StopIteration from any hook for the data's end, and would try forever.
        require(
            self.trainer.should_stop or self.global_step >= self.trainer.max_steps,
            f"Step {self.global_step + 1} ended early. Look in your method, task or callbacks for "
            "a `next` that found nothing.",
        )

    def _train_on(self, episodes: list[Episode], imitated: list[Turn]) -> dict[str, float]:
        advantages = token_advantages(episodes, self._loss.scale_advantages)
        updates = {
            name: PolicyUpdate(
                policy,
                [turn for episode in episodes for turn in episode.by(name)],
                advantages,
                self._loss,
                sampling=self.rollout.sampling,
                max_length=self.rollout.max_new_tokens,
                budget=self.micro_batch_tokens,
                imitated=[turn for turn in imitated if turn.policy == name],
            )
            for name, policy in self.cohort.policies.items()
        }
        for left in reversed(range(self.optimizer_settings.updates_per_step)):
            for update in updates.values():
                self._stepper.backward(self, update)
                if "sampler_gap" not in update.metrics:
                    ranks.on_each(partial(self._guard_sampler_gap, update, update.sampler_gap()))
            self.has_uncounted_update = True
            self._stepper.step(self, ends_batch=not left)
        self.has_uncounted_update = False
        return {
            f"train/{name}/{key}": value
            for name, update in updates.items()
            for key, value in (update.metrics | self._stepper.metrics.get(name, {})).items()
        }

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._stepper.clip()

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

    def held_out_sets(self, data: Any) -> dict[str, HeldOutSet]:
        sets, greedy = {}, self.validation.temperature == 0
        for name, problems in data.held_out.items():
            own = data.benchmarks.get(name) or BenchmarkSettings(source=None)
            samples = self.validation.samples if greedy else own.samples or self.validation.samples
            sets[name] = HeldOutSet(
                problems, own.task or self.task, samples, own.max_new_tokens, name
            )
        return sets

    def on_validation_epoch_start(self) -> None:
        self.scores = {k: HeldOutScores(held) for k, held in self.held_out_sets(self._data).items()}

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        for episode in batch.episodes:
            self.scores[batch.benchmark].update(episode)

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
        self.cohort.restore(state_dict)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[identity.CHECKPOINT_KEY] = identity.record(self, self._data, self.trainer)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        identity.verify(checkpoint, self, self._data, self.trainer, self.trainer.state.fn == "fit")
        self._loaded_step = checkpoint["global_step"]

    @property
    def completed_steps(self) -> int:
        """Lightning's `global_step` stays 0 when it only validates a checkpoint."""
        return self.global_step or self._loaded_step

    @property
    def _data(self) -> Any:
        return getattr(self.trainer, "datamodule", None)
