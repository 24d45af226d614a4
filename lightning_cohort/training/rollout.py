"""The callback that asks the Collector for each batch's episodes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, final

from lightning import Callback, Trainer

from lightning_cohort.core.validation import validated
from lightning_cohort.evaluation.answering import play_held_out
from lightning_cohort.records import Batch
from lightning_cohort.rollout.settings import RolloutSettings

if TYPE_CHECKING:
    from lightning_cohort.training.module import CohortModule


@final  # Lets a recipe give these settings directly, with no class_path.
@validated
@dataclass(kw_only=True, eq=False)
class RolloutCallback(RolloutSettings, Callback):
    """Samples and scores the replies of each step.

    Only the end tokens are read from a model's `generation_config`.
    """

    @property
    def state_key(self) -> str:
        return "Imitation"  # Checkpoints hold the imitated replies under this name.

    def setup(self, trainer: Trainer, pl_module: "CohortModule", stage: str) -> None:
        self._collector = pl_module.collector

    def on_train_start(self, trainer: Trainer, pl_module: "CohortModule") -> None:
        problems = pl_module.prepared.data.imitation_problems
        self._general_prompts = problems[: self.imitation_prompts * trainer.max_steps]

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: "CohortModule", batch: Batch, batch_idx: int
    ) -> None:
        self._update_trainer_state(trainer, pl_module)
        draw = pl_module.prepared.data.draw
        self._collector.collect(batch, trainer.global_step, self._general_prompts, draw)

    def on_validation_batch_start(
        self,
        trainer: Trainer,
        pl_module: "CohortModule",
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._update_trainer_state(trainer, pl_module)
        held = pl_module.scores[batch.benchmark].held
        planned = (
            trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        )
        label = f"{held.name or 'validation'}, batch {batch_idx + 1} of {sum(planned)}"
        batch.episodes = play_held_out(self._collector, batch.problems, held, label)

    def _update_trainer_state(self, trainer: Trainer, module: "CohortModule") -> None:
        """Reward functions read these from TRL's `trainer_state`."""
        state, data = self._collector.scoring.trainer_state, module.prepared.data
        state.global_step, state.max_steps = module.completed_steps, trainer.max_steps
        if trainer.state.fn == "fit" and data.train_problems:
            state.epoch = data.position() / len(data.train_problems)

    def teardown(self, trainer: Trainer, pl_module: "CohortModule", stage: str) -> None:
        pl_module.sampler.close()

    def on_exception(
        self, trainer: Trainer, pl_module: "CohortModule", exception: BaseException
    ) -> None:
        pl_module.sampler.close()

    def state_dict(self) -> dict[str, Any]:
        return self._collector.imitation.replies

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._collector.imitation.replies = state_dict
