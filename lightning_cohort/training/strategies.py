"""Which of Lightning's strategies and settings a cohort can train with."""

from typing import Any

from lightning.pytorch.strategies import DDPStrategy, DeepSpeedStrategy, SingleDeviceStrategy

from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware, dtype_of
from lightning_cohort.data.datamodule import CohortDataModule


class ShardedBases(DDPStrategy):
    """`strategy: fsdp`. Under it, the module shards the frozen bases with FSDP2.

    The adapters stay whole on every rank, so launching and checkpoints are DDP's.
    """


def hardware_of(trainer: Any) -> Hardware:
    strategy = trainer.strategy
    require(
        isinstance(strategy, SingleDeviceStrategy | DDPStrategy)
        and not isinstance(strategy, DeepSpeedStrategy)
        # A spawned or forked process would have to send its policies back to the parent.
        and "MultiProcessing" not in type(strategy.launcher).__name__,
        f"trainer.strategy is a {type(strategy).__name__} of a kind that a cohort cannot use. Use "
        "auto, ddp, or CohortTrainer's fsdp. Processes must not be spawned or forked.",
    )
    is_sharded = isinstance(strategy, ShardedBases)
    require(
        not (is_sharded and trainer.precision == "16-mixed"),
        "trainer.strategy fsdp cannot run with precision 16-mixed. Use bf16-mixed, 32-true or ddp.",
    )
    return Hardware(strategy.root_device, dtype_of(trainer.precision), is_sharded)


def check_schedule(trainer: Any, data: CohortDataModule) -> None:
    require(data.train_problems, "data.train is missing. Name the problems to train on.")
    one_pass = -(-len(data.train_problems) // data.batch_size)
    require(
        trainer.max_steps > 0 and trainer.max_epochs in (None, -1),
        "Give the run's length as trainer.max_steps, with no max_epochs or fast_dev_run. One pass "
        f"over data.train is {one_pass} steps.",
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
        isinstance(limit, float) and limit == 1 and not trainer.overfit_batches,
        "In place of trainer.limit_train_batches or overfit_batches, set data.train.limit.",
    )
