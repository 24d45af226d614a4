"""Which of Lightning's strategies and settings a cohort can train with."""

import math
from typing import Any, cast

from lightning import Trainer
from lightning.pytorch.strategies import (
    DDPStrategy,
    DeepSpeedStrategy,
    ModelParallelStrategy,
    ParallelStrategy,
    SingleDeviceStrategy,
    Strategy,
)

from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware, dtype_of
from lightning_cohort.data.datamodule import CohortDataModule


class ShardedBases(ModelParallelStrategy):
    """Lightning's FSDP2 strategy, with every rank on the data-parallel axis of its mesh.

    Only the frozen bases are sharded, and checkpoints do not hold those. So this saves and loads
    one ordinary file, as DDP does, where its parent would look for shards of the whole model.
    """

    lightning_module_state_dict = Strategy.lightning_module_state_dict
    optimizer_state = Strategy.optimizer_state
    save_checkpoint = Strategy.save_checkpoint
    load_checkpoint = Strategy.load_checkpoint
    load_model_state_dict = Strategy.load_model_state_dict
    load_optimizer_state_dict = Strategy.load_optimizer_state_dict
    lightning_restore_optimizer = True
    restore_checkpoint_after_setup = False  # A later restore would ignore `weights_only`.
    teardown = ParallelStrategy.teardown  # Also frees the GPU, and closes the checkpoint plugin.

    @classmethod
    def like(cls, given: ModelParallelStrategy) -> "ShardedBases":
        """A strategy with the settings and plugins of the user's."""
        strategy = cls()
        vars(strategy).update(vars(given))
        require(
            strategy._tensor_parallel_size in ("auto", 1),
            "trainer.strategy: a cohort cannot use tensor parallelism. Remove "
            "tensor_parallel_size, and FSDP will shard the bases over all the devices.",
        )
        return strategy

    def setup_environment(self) -> None:
        require(
            self._data_parallel_size in ("auto", self.world_size),
            f"trainer.strategy has data_parallel_size {self._data_parallel_size}, but the number "
            f"of devices is {self.world_size}. Remove it, or change trainer.devices.",
        )
        if self._device_mesh is None:  # CohortTrainer calls this early, and Lightning again.
            self._data_parallel_size, self._tensor_parallel_size = self.world_size, 1
            super().setup_environment()
        # The Sampler may load the bases before `configure_model` does, as in `predict`.
        cast(Any, self.lightning_module).cohort.mesh = self.device_mesh["data_parallel"]


def check_strategy(strategy: Strategy, precision: str) -> None:
    require(
        isinstance(strategy, SingleDeviceStrategy | DDPStrategy | ShardedBases)
        and not isinstance(strategy, DeepSpeedStrategy),
        f"trainer.strategy is a {type(strategy).__name__}, which a cohort cannot use here. Use "
        "auto or ddp. To shard the bases, give CohortTrainer fsdp or a ModelParallelStrategy.",
    )
    require(
        "MultiProcessing" not in type(strategy.launcher).__name__,
        "trainer.strategy spawns or forks its processes, which cannot return the trained "
        "policies. Use auto, ddp or fsdp.",
    )
    require(
        not (isinstance(strategy, ShardedBases) and precision == "16-mixed"),
        "trainer.strategy fsdp cannot run with precision 16-mixed. Use bf16-mixed, 32-true or ddp.",
    )


def hardware_of(trainer: Trainer) -> Hardware:
    strategy = trainer.strategy
    check_strategy(strategy, trainer.precision)
    is_sharded = isinstance(strategy, ShardedBases)
    return Hardware(strategy.root_device, dtype_of(trainer.precision), is_sharded)


def check_schedule(trainer: Trainer, data: CohortDataModule) -> None:
    one_pass = math.ceil(len(data.train_problems) / data.batch_size)
    require(
        trainer.max_steps > 0 and trainer.max_epochs in (None, -1),
        "Give the run's length as trainer.max_steps, with no max_epochs or fast_dev_run."
        + (f" One pass over data.train is {one_pass} steps." if one_pass else ""),
    )
    require(
        trainer.gradient_clip_val is None and trainer.accumulate_grad_batches == 1,
        "In place of trainer.gradient_clip_val and accumulate_grad_batches, set "
        "model.optimizer.max_grad_norm and data.batch_size.",
    )
    require(
        isinstance(trainer.limit_val_batches, int) or trainer.limit_val_batches in (0, 1),
        "In place of a share in trainer.limit_val_batches, set data.val.limit.",
    )
    limit = trainer.limit_train_batches
    require(
        isinstance(limit, float) and limit == 1 and not trainer.overfit_batches,  # type: ignore[attr-defined]
        "In place of trainer.limit_train_batches or overfit_batches, set data.train.limit.",
    )
