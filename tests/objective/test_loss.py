import pytest
import torch

from lightning_cohort.objective.loss import LossSettings, grpo_loss, turn_weights
from tests.trl_loss import trl_loss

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
    losses = [ours(settings, values), trl_loss(settings, values, MASK, WIDTH)]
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
