from collections import defaultdict
from types import SimpleNamespace

import pytest
import torch
from trl import GRPOTrainer

from lightning_cohort.objective.loss import LossSettings, grpo_loss, turn_weights

LENGTHS, WIDTH = [7, 1, 4, 6, 2, 7], 9
MASK = torch.arange(WIDTH) < torch.tensor(LENGTHS)[:, None]


def tensors():
    torch.manual_seed(0)
    logprobs = -3 * torch.rand(MASK.shape, dtype=torch.float64)
    near = {
        name: logprobs + 0.7 * torch.randn_like(logprobs)
        for name in ("old", "sampler", "reference")
    }
    return near | {"logprobs": logprobs.requires_grad_(), "advantages": torch.randn_like(logprobs)}


def ours(settings, values, mask=MASK):
    weights = torch.tensor(
        turn_weights(LENGTHS, settings.normalization, WIDTH), dtype=torch.float64
    )
    return grpo_loss(settings, weights=weights[:, None] * mask, **values).value


def trl(settings, values):
    """TRL's own loss method, on a stand-in for its trainer that returns our log-probs."""
    trainer = SimpleNamespace(
        _get_per_token_logps_and_entropies=lambda *_, **__: (values["logprobs"], MASK * 1.0, None),
        loss_type={"token": "dapo", "sequence": "grpo", "constant": "dr_grpo"}[
            settings.normalization
        ],
        beta=settings.kl_coef,
        epsilon_low=settings.clip_low,
        epsilon_high=settings.clip_high,
        args=SimpleNamespace(
            delta=settings.dual_clip, use_bias_correction_kl=False, steps_per_generation=1
        ),
        use_vllm=True,
        vllm_importance_sampling_correction=settings.importance_cap is not None,
        vllm_importance_sampling_mode="token_truncate",
        vllm_importance_sampling_clip_min=None,
        vllm_importance_sampling_clip_max=settings.importance_cap,
        importance_sampling_level="token",
        max_completion_length=WIDTH,
        top_entropy_quantile=1.0,
        off_policy_mask_threshold=None,
        aux_loss_enabled=False,
        _entropy_bonus_enabled=False,
        current_gradient_accumulation_steps=1,
        model=SimpleNamespace(training=True),
        _metrics={"train": defaultdict(list)},
        accelerator=SimpleNamespace(
            num_processes=1, device="cpu", gather=lambda x: x, reduce=lambda x, reduction: x
        ),
    )
    ids = MASK.long()
    inputs = {
        **dict.fromkeys(["prompt_ids", "prompt_mask", "completion_ids", "completion_mask"], ids),
        "advantages": values["advantages"],
        "old_per_token_logps": values["old"],
        "sampling_per_token_logps": values["sampler"],
        "ref_per_token_logps": values["reference"],
        "num_items_in_batch": MASK.sum().double(),
    }
    return GRPOTrainer._compute_loss(trainer, None, inputs)


@pytest.mark.parametrize("normalization", ["token", "sequence", "constant"])
@pytest.mark.parametrize(
    "options",
    [
        {"importance_cap": None},
        {"importance_cap": 1.5},
        {"clip_low": 0.1, "clip_high": 0.28},
        {"dual_clip": 1.5},
        {"kl_coef": 0.1, "dual_clip": 3.0, "clip_high": 0.28},
    ],
)
def test_loss_and_gradient_match_trl(normalization, options):
    settings, values = LossSettings(normalization=normalization, **options), tensors()
    losses = [ours(settings, values), trl(settings, values)]
    torch.testing.assert_close(*losses, rtol=1e-10, atol=0)
    slopes = [torch.autograd.grad(loss, values["logprobs"])[0] for loss in losses]
    torch.testing.assert_close(*slopes, rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("mask", [MASK, torch.zeros_like(MASK)])
@pytest.mark.parametrize("key", ["old", "sampler", "reference"])
@pytest.mark.parametrize("shift", [200, -200])
def test_padding_cannot_spoil_the_gradient(mask, key, shift):
    values = {name: value.detach().float() for name, value in tensors().items()}
    values[key] = torch.where(mask, values[key], values[key] + shift)
    values["logprobs"].requires_grad_()
    loss = ours(LossSettings(kl_coef=0.1), values, mask)
    loss.backward()
    assert loss.isfinite()
    assert values["logprobs"].grad.isfinite().all()
    assert not values["logprobs"].grad[~mask].any()
