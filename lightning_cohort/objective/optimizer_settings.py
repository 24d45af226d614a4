"""The optimizer's settings and its learning-rate schedule."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Ge, Le, Lt
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from lightning_cohort.core.validation import validated

_Beta = Annotated[float, Ge(0), Lt(1)]


@validated
@dataclass(kw_only=True)
class OptimizerSettings:
    """AdamW, with separate state for each policy.

    Args:
        name: `adamw_8bit` keeps its state in 8 bits, with bitsandbytes.
        lr: The peak learning rate. `auto` measures each policy's first update, and sets its rate to
            reach `target_kl`.
        target_kl: For `lr: auto`, how far the first update moves a policy, in KL per token. Null
            chooses by the replies' length.
        betas: AdamW's decay rates.
        weight_decay: AdamW's decoupled weight decay.
        max_grad_norm: Each policy's gradient is clipped to this norm. Null for no clipping.
        warmup_ratio: The fraction of the steps over which the learning rate rises to its peak.
        schedule: How the learning rate falls after the warm-up.
        final_lr_ratio: The final learning rate, as a fraction of the peak.
        updates_per_step: Passes over each batch of rollouts.
        minibatch_size: The most replies of a policy in one update. Null makes a pass one update.
    """

    name: Literal["adamw", "adamw_8bit"] = "adamw"
    lr: PositiveFloat | Literal["auto"] = "auto"
    target_kl: PositiveFloat | None = None
    betas: tuple[_Beta, _Beta] = (0.9, 0.95)
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat | None = 1.0
    warmup_ratio: Annotated[float, Ge(0), Le(1)] = 0.0
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    final_lr_ratio: Annotated[float, Ge(0), Le(1)] = 0.0
    updates_per_step: PositiveInt = 1
    minibatch_size: PositiveInt | None = None


def lr_factor(settings: OptimizerSettings, step: int, total: int) -> float:
    """The multiplier of the peak learning rate, after `step` of the `total` steps are done."""
    warmup = math.ceil(round(settings.warmup_ratio * total, 6))
    if step < warmup:
        return (step + 1) / (warmup + 1)
    if settings.schedule == "constant":
        return 1.0
    done = (step - warmup) / max(total - warmup, 1)
    left = 1 - done if settings.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return settings.final_lr_ratio + (1 - settings.final_lr_ratio) * left


def hyperparameters(
    settings: OptimizerSettings, peak: float, step: int, total: int
) -> dict[str, Any]:
    """The settings of one policy's parameter group."""
    return {
        "lr": peak * lr_factor(settings, step, total),
        "initial_lr": peak,
        "betas": tuple(settings.betas),
        "weight_decay": settings.weight_decay,
    }
