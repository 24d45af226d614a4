"""The strategy, precision and plugins that CohortTrainer chooses where the user has not."""

from typing import Any

import torch
from lightning.pytorch.plugins import CheckpointIO, ClusterEnvironment, MixedPrecision, Precision
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

from lightning_cohort.core.hardware import Hardware
from lightning_cohort.run.checkpoints import AtomicCheckpointIO
from lightning_cohort.training.support import ShardedBases


def hardware_arguments(
    strategy: Any, devices: Any, precision: str | int | None, others: dict[str, Any]
) -> dict[str, Any]:
    hardware = Hardware.choose(others.get("accelerator", "auto"), precision, strategy == "fsdp")
    plugins = _listed(others.get("plugins"))

    def lacks(kind: type) -> bool:
        """A strategy object keeps a plugin of its own in an attribute."""
        return not holds([*plugins, *getattr(strategy, "__dict__", {}).values()], kind)

    if lacks(CheckpointIO):
        plugins.append(AtomicCheckpointIO())
    is_srun = SLURMEnvironment.detect() and not TorchElasticEnvironment.detect()
    if is_srun and lacks(ClusterEnvironment):  # A requeue would save in the middle of a step.
        plugins.append(SLURMEnvironment(auto_requeue=False))
    if lacks(Precision) and (hardware.device.type, hardware.dtype) == ("cpu", torch.float16):
        plugins.append(MixedPrecision("16-mixed", "cpu"))  # Lightning would switch to bf16.
        precision = None
    elif lacks(Precision):
        precision = hardware.precision
    return {
        "strategy": ShardedBases() if strategy == "fsdp" else strategy,
        "devices": (1 if strategy == "auto" else "auto") if devices is None else devices,
        "precision": precision,
        "plugins": plugins,
    }


def holds(items: Any, kind: type) -> bool:
    return any(isinstance(item, kind) for item in _listed(items))


def _listed(items: Any) -> list[Any]:
    """Lightning takes one callback or plugin, or a list of them."""
    return list(items) if isinstance(items, list | tuple) else [items] if items else []
