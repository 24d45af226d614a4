"""The strategy, precision and plugins that CohortTrainer chooses where the user has not."""

from typing import Any

from lightning.pytorch.plugins import ClusterEnvironment, MixedPrecision, Precision
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import ModelParallelStrategy, Strategy

from lightning_cohort.core.callables import listed
from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.training.strategies import ShardedBases, check_strategy


def hardware_arguments(
    strategy: str | Strategy, devices: Any, precision: str | int | None, others: dict[str, Any]
) -> dict[str, Any]:
    require(
        strategy in ("auto", "ddp", "fsdp") or not isinstance(strategy, str),
        f"trainer.strategy {strategy} is not supported. Use auto, ddp or fsdp.",
    )
    if strategy == "fsdp":
        strategy = ShardedBases()
    elif type(strategy) is ModelParallelStrategy:
        strategy = ShardedBases.like(strategy)
    is_sharded = isinstance(strategy, ShardedBases)
    hardware = Hardware.choose(others.get("accelerator", "auto"), precision, is_sharded)
    if isinstance(strategy, Strategy):  # Lightning's own refusals would give the wrong remedy.
        check_strategy(strategy, hardware.precision)
    if devices is None:
        devices = 1 if strategy == "auto" else "auto"
    plugins = listed(others.get("plugins"))
    is_srun = SLURMEnvironment.detect() and not TorchElasticEnvironment.detect()
    environments = [*plugins, getattr(strategy, "cluster_environment", None)]
    if is_srun and not has_instance(environments, ClusterEnvironment):
        plugins.append(SLURMEnvironment(auto_requeue=False))  # A requeue would save in mid-step.
    own = getattr(strategy, "precision_plugin", Precision())
    if type(own) is Precision and not has_instance(plugins, Precision):
        precision = hardware.precision
        if (hardware.device.type, precision) == ("cpu", "16-mixed"):  # Lightning would use bf16.
            precision, plugins = None, [*plugins, MixedPrecision("16-mixed", "cpu")]
    return {"strategy": strategy, "devices": devices, "precision": precision, "plugins": plugins}


def has_instance(items: Any, kind: type) -> bool:
    return any(isinstance(item, kind) for item in listed(items))
