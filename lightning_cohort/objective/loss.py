"""The GRPO loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import torch
from annotated_types import Ge, Gt, Le
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor

from lightning_cohort.core.errors import require
from lightning_cohort.core.validation import validated

_MAX_LOG_RATIO = 20.0


@validated
@dataclass(kw_only=True)
class LossSettings:
    """The GRPO loss.

    The probability ratio is 1 in a step's first update, so clipping, `loss_type` and
    `importance_sampling_level` matter only if a step makes several updates.

    Args:
        scale_advantages: Divide by the group's standard deviation. False only subtracts the mean.
        clip_low: The ratio is clipped below at 1 - clip_low.
        clip_high: The ratio is clipped above at 1 + clip_high.
        dual_clip: The largest ratio that counts where the advantage is negative.
        kl_coef: Weight of the KL penalty against the policy as it was when training began.
        kl_estimator: For the log-ratio d of reference to policy, k3 is exp(d) - 1 - d, and k2 is
            half of d squared.
        kl_tokens: `zero_advantage` applies the KL penalty only to sampled tokens whose advantage
            is exactly 0.
        normalization: `token` averages over the policy's tokens in an update. `sequence` averages
            within each reply first. `constant` divides each reply's sum by `constant_length`.
        constant_length: For the `constant` normalization. Null is `rollout.max_new_tokens`.
        importance_cap: Caps each token's importance weight: the trainer's probability over the
            engine's. Null turns the weight off.
        imitation_coef: Weight of the cross-entropy on the replies to `data.imitation`.
        loss_type: `clip` is PPO's clipped objective. `cispo` caps the ratio at 1 + clip_high, and
            keeps every token's gradient.
        importance_sampling_level: `sequence` is GSPO's ratio, the geometric mean over a reply.
        mask_truncated_completions: Do not train on replies that were cut off. Their rewards still
            count in their group's mean.
        soft_punish_cache: DAPO's length penalty. It falls from 0 to -1 over this many tokens before
            `rollout.max_new_tokens`, and is -1 for a truncated reply.
        entropy_coef: Weight of a bonus for the mean entropy over the sampled tokens.
    """

    scale_advantages: bool = True
    clip_low: Annotated[float, Ge(0), Le(1)] = 0.2
    clip_high: NonNegativeFloat = 0.2
    dual_clip: Annotated[float, Gt(1)] | None = None
    kl_coef: NonNegativeFloat = 0.0
    kl_estimator: Literal["k3", "k2"] = "k3"
    kl_tokens: Literal["all", "zero_advantage"] = "all"
    normalization: Literal["token", "sequence", "constant"] = "token"
    constant_length: PositiveInt | None = None
    importance_cap: Annotated[float, Ge(1)] | None = 2.0
    imitation_coef: NonNegativeFloat = 0.1
    loss_type: Literal["clip", "cispo"] = "clip"
    importance_sampling_level: Literal["token", "sequence"] = "token"
    mask_truncated_completions: bool = False
    soft_punish_cache: PositiveInt | None = None
    entropy_coef: NonNegativeFloat = 0.0

    def __post_init__(self) -> None:
        require(
            self.constant_length is None or self.normalization == "constant",
            "constant_length needs normalization: constant.",
        )
        require(self.loss_type != "cispo" or self.dual_clip is None, "cispo has no dual_clip.")


class Loss(NamedTuple):
    """The loss, with each token's KL estimate and whether it was clipped."""

    value: Tensor
    kl: Tensor
    clipped: Tensor


def turn_weights(lengths: Sequence[int], normalization: str, max_length: int) -> list[float]:
    """The weight of each token of each turn, given all of a policy's turns in an update.

    The weights include the normalizer. So micro-batch losses add up to the update's loss, and a
    turn that is skipped for its zero advantage still counts in the denominator.
    """
    if normalization == "sequence":
        return [1 / (len(lengths) * max(length, 1)) for length in lengths]
    total = sum(lengths) if normalization == "token" else len(lengths) * max_length
    return [1 / max(total, 1)] * len(lengths)


def grpo_loss(
    settings: LossSettings,
    *,
    logprobs: Tensor,
    old: Tensor,
    sampler: Tensor,
    reference: Tensor | None = None,
    advantages: Tensor,
    weights: Tensor,
    turns: Tensor | None = None,
    entropy: Tensor | None = None,
) -> Loss:
    """The weighted sum of per-token losses. Tensors share a shape; a weight of 0 is padding.

    `old` are the trainer's log-probs before this step's first update. `turns` numbers each token's
    turn from 0, for a sequence-level ratio. `entropy` is already weighted, so it is summed.
    """

    def log_ratio(top: Tensor, bottom: Tensor) -> Tensor:
        # Masked before exp: an overflow times a zero weight would make the gradient NaN.
        return torch.where(weights != 0, top - bottom, 0.0).clamp(max=_MAX_LOG_RATIO)

    change = log_ratio(logprobs, old)
    if settings.importance_sampling_level == "sequence":
        assert turns is not None
        # The paper's GSPO-token: it equals GSPO, and also serves advantages that differ by token.
        change = change + (_mean_by_turn(change, turns, weights != 0) - change).detach()
    ratio = change.exp()
    if settings.loss_type == "cispo":
        gain = ratio.detach().clamp(max=1 + settings.clip_high) * advantages * logprobs
        clipped = ratio > 1 + settings.clip_high
    else:
        gain = _clipped_gain(settings, ratio, advantages)
        clipped = gain != ratio * advantages
    if settings.importance_cap is not None:
        gain = gain * log_ratio(old, sampler).exp().clamp(max=settings.importance_cap)
    kl = torch.zeros_like(gain)
    if reference is not None:
        drift = log_ratio(reference, logprobs)
        kl = drift.square() / 2 if settings.kl_estimator == "k2" else drift.expm1() - drift
        if settings.kl_tokens == "zero_advantage":
            kl = torch.where(advantages == 0, kl, 0.0)
    value = ((settings.kl_coef * kl - gain) * weights).sum()
    if entropy is not None:
        value = value - settings.entropy_coef * entropy.sum()
    return Loss(value, kl.detach(), clipped)


def _clipped_gain(settings: LossSettings, ratio: Tensor, advantages: Tensor) -> Tensor:
    bounded = ratio.clamp(1 - settings.clip_low, 1 + settings.clip_high)
    gain = torch.minimum(ratio * advantages, bounded * advantages)
    if settings.dual_clip is None:
        return gain
    return torch.where(advantages < 0, gain.maximum(settings.dual_clip * advantages), gain)


def _mean_by_turn(values: Tensor, turns: Tensor, is_token: Tensor) -> Tensor:
    def sums(terms: Tensor) -> Tensor:
        return terms.new_zeros(terms.numel()).index_add(0, turns.flatten(), terms.flatten())

    return (sums(values) / sums(is_token.to(values)).clamp(min=1))[turns]
