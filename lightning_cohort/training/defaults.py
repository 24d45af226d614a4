"""The strategy, precision and plugins that CohortTrainer chooses where the user has not."""

from typing import Any

from lightning.pytorch.plugins import ClusterEnvironment, MixedPrecision, Precision
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

from lightning_cohort.core.errors import require
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.training.strategies import ShardedBases


def hardware_arguments(
    strategy: Any, devices: Any, precision: str | int | None, others: dict[str, Any]
) -> dict[str, Any]:
    require(
        strategy in ("auto", "ddp", "fsdp") or not isinstance(strategy, str),
        f"trainer.strategy {strategy} is not supported. Use auto, ddp or fsdp.",
    )
    hardware = Hardware.choose(others.get("accelerator", "auto"), precision, strategy == "fsdp")
    plugins = _listed(others.get("plugins"))
    is_srun = SLURMEnvironment.detect() and not TorchElasticEnvironment.detect()
    environments = [*plugins, getattr(strategy, "cluster_environment", None)]
    if is_srun and not has_instance(environments, ClusterEnvironment):
        plugins.append(SLURMEnvironment(auto_requeue=False))  # It would save in mid-step.
    own = getattr(strategy, "precision_plugin", Precision())
    if type(own) is Precision and not has_instance(plugins, Precision):
        precision = hardware.precision
        if (hardware.device.type, precision) == ("cpu", "16-mixed"):  # Lightning would use bf16.
            precision, plugins = None, [*plugins, MixedPrecision("16-mixed", "cpu")]
    return {
        "strategy": ShardedBases() if strategy == "fsdp" else strategy,
        "devices": (1 if strategy == "auto" else "auto") if devices is None else devices,
        "precision": precision,
        "plugins": plugins,
    }


def has_instance(items: Any, kind: type) -> bool:
    return any(isinstance(item, kind) for item in _listed(items))


def _listed(items: Any) -> list[Any]:
    """Lightning takes one callback or plugin, or a list of them."""
    return list(items) if isinstance(items, list | tuple) else [items] if items else []
