"""Lightning's strategies and precisions, as a cohort uses them."""

from typing import Any, NamedTuple

import torch
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import DDPStrategy, ModelParallelStrategy, Strategy

from lightning_cohort.errors import require

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Replicated(DDPStrategy):
    """DDP's processes without its wrapper, which wants every parameter in every backward pass.

    The module sums the adapters' gradients itself, once per update.
    """

    def configure_ddp(self) -> None:
        pass


class Sharded(ModelParallelStrategy):
    """FSDP2 over the frozen bases. Adapters stay whole, so checkpoints are one process's."""

    restore_checkpoint_after_setup = False
    lightning_restore_optimizer = True
    lightning_module_state_dict = Strategy.lightning_module_state_dict
    load_checkpoint = Strategy.load_checkpoint
    load_model_state_dict = Strategy.load_model_state_dict
    load_optimizer_state_dict = Strategy.load_optimizer_state_dict
    optimizer_state = Strategy.optimizer_state
    save_checkpoint = Strategy.save_checkpoint

    def __init__(self) -> None:
        super().__init__(tensor_parallel_size=1, save_distributed_checkpoint=False)

    def setup_environment(self) -> None:
        self._data_parallel_size = self.world_size
        super().setup_environment()


class Hardware(NamedTuple):
    """What the choice of an engine and the estimates of a run depend on."""

    on_gpu: bool
    dtype: torch.dtype
    is_sharded: bool = False

    @classmethod
    def of(cls, trainer: Any) -> "Hardware":
        strategy = trainer.strategy
        on_gpu = strategy.root_device.type == "cuda"
        return cls(on_gpu, DTYPES[trainer.precision], isinstance(strategy, Sharded))


def trainer_options(
    strategy: str, devices: Any, precision: str | int | None, others: dict[str, Any]
) -> dict[str, Any]:
    """The arguments of Lightning's Trainer that depend on the hardware."""
    require(
        strategy in ("auto", "ddp", "fsdp"),
        f"trainer.strategy {strategy} is not supported. Use auto, ddp or fsdp.",
    )
    accelerator = others.get("accelerator", "auto")
    on_gpu = accelerator in ("auto", "gpu", "cuda") and torch.cuda.is_available()
    if devices is None:
        devices = 1 if strategy == "auto" else "auto"
    single = len(devices) == 1 if isinstance(devices, list) else str(devices) == "1"
    options: dict[str, Any] = {"devices": devices, "strategy": "auto"}
    if strategy != "auto" or not single or others.get("num_nodes", 1) > 1:
        options["strategy"] = Sharded() if strategy == "fsdp" else Replicated()
    if precision is None:
        precision = "32-true"
        # Older cards report bf16 but emulate it, so go by compute capability.
        if on_gpu and torch.cuda.get_device_capability()[0] >= 8:
            precision = "bf16-mixed"
        elif on_gpu and strategy != "fsdp":
            precision = "16-mixed"
    fp16 = str(precision) in ("16", "16-mixed")
    require(
        not (fp16 and strategy == "fsdp"),
        "trainer.strategy fsdp cannot run with precision 16-mixed. Use bf16-mixed, 32-true or ddp.",
    )
    if fp16 and (accelerator == "cpu" or not (on_gpu or torch.backends.mps.is_available())):
        # Lightning would put bf16 in its place.
        return options | {"precision": None, "plugins": [MixedPrecision("16-mixed", "cpu")]}
    return options | {"precision": precision}
