"""The optimizer's settings and its learning-rate schedule."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from lightning_cohort.core.errors import require
from lightning_cohort.core.validation import validated


@validated
@dataclass(kw_only=True)
class OptimizerSettings:
    """AdamW, with separate state for each policy.

    Args:
        name: adamw_8bit keeps its state in 8 bits, with bitsandbytes.
        lr: The peak learning rate of each policy that does not set its own.
        betas: AdamW's decay rates.
        weight_decay: AdamW's decoupled weight decay.
        max_grad_norm: Each policy's gradient is clipped to this norm. Null for no clipping.
        warmup_ratio: The share of the steps over which the learning rate rises to its peak.
        schedule: How the learning rate falls after the warm-up.
        final_lr_ratio: Where it falls to, as a share of the peak.
        updates_per_step: Passes over each batch of rollouts. The ratio is 1 in the first update,
            so the loss's clips act only from the second.
        minibatch_size: The most replies of a policy in one update. Null makes a pass one update.
    """

    name: Literal["adamw", "adamw_8bit"] = "adamw"
    lr: float = 1e-5
    betas: tuple[float, float] = (0.9, 0.95)
    weight_decay: float = 0.0
    max_grad_norm: float | None = 1.0
    warmup_ratio: float = 0.0
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    final_lr_ratio: float = 0.0
    updates_per_step: int = 1
    minibatch_size: int | None = None

    def __post_init__(self) -> None:
        require(self.lr > 0, "lr must be above 0.")
        require(all(0 <= beta < 1 for beta in self.betas), "betas must be from 0 to below 1.")
        require(self.weight_decay >= 0, "weight_decay must not be negative.")
        require(
            self.max_grad_norm is None or self.max_grad_norm > 0,
            "max_grad_norm must be above 0, or null for no clipping.",
        )
        require(0 <= self.warmup_ratio <= 1, "warmup_ratio is a share of the steps, from 0 to 1.")
        require(0 <= self.final_lr_ratio <= 1, "final_lr_ratio must be from 0 to 1.")
        require(self.updates_per_step >= 1, "updates_per_step must be at least 1.")
        require(
            self.minibatch_size is None or self.minibatch_size >= 1,
            "minibatch_size must be at least 1, or null.",
        )


def lr_factor(settings: OptimizerSettings, step: int, total: int) -> float:
    """The share of the peak learning rate in the step that follows `step` completed ones."""
    warmup = math.ceil(round(settings.warmup_ratio * total, 6))
    if step < warmup:
        return (step + 1) / (warmup + 1)
    if settings.schedule == "constant":
        return 1.0
    done = (step - warmup) / max(total - warmup, 1)
    left = 1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return settings.final_lr_ratio + (1 - settings.final_lr_ratio) * left


def hyperparameters(
    settings: OptimizerSettings, lr: float | None, step: int, total: int
) -> dict[str, Any]:
    """The settings of a parameter group, whose policy may have its own peak `lr`."""
    return {
        "lr": (lr or settings.lr) * lr_factor(settings, step, total),
        "initial_lr": lr or settings.lr,
        "betas": tuple(settings.betas),
        "weight_decay": settings.weight_decay,
    }
