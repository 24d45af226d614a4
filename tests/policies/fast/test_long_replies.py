"""Blocks of attention and cached prompts, against plain PEFT on one unpadded sequence at a time."""

import random

import pytest
import torch
from torch.nn.attention.bias import CausalBias, causal_upper_left

from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.fast import causal_attention, packed_attention
from tests import families, tiny
from tests.decoding import fed_shapes

pytestmark = pytest.mark.slow

RNG = random.Random(0)


def ids(length):
    return tuple(RNG.randrange(3, 250) for _ in range(length))


SAMPLES = [Sample(p, ids(n)) for p in (ids(1), ids(4), ids(30)) for n in (1, 3, 4, 27, 12)]
MODELS = families.FAMILIES | {"gemma2": tiny.CONFIGS["gemma2"]}
UNSHARED = {"llama4", "minimax"}


def train(policy, samples, budget):
    """The log-probs, after a backward pass that gives each token a weight of its own."""
    found = {}
    policy.base.zero_grad()
    with policy.scoring():
        for batch, cache in policy.base.passes(samples, budget):
            logprobs, _ = policy.base.scorer.score(batch, 1.0, cache=cache)
            found |= zip(batch, logprobs.detach().split([len(s.reply) for s in batch]), strict=True)
            (logprobs @ weights(batch)).backward()
    return torch.cat([found[sample] for sample in samples])


def weights(samples):
    return torch.tensor([token / 100 - 1 for sample in samples for token in sample.reply])


@pytest.mark.parametrize("family", MODELS)
def test_logprobs_and_gradients(tmp_path, monkeypatch, family):
    monkeypatch.setattr(packed_attention, "MASKED_QUERIES", 5)
    model = families.save(tmp_path / "model", *MODELS[family])
    policy = tiny.load_cohort({"a": model}, gradient_checkpointing=True).policies["a"]
    assert policy.base.scorer.shares_prompts == (family not in UNSHARED)
    policy.save_adapter(tmp_path / "a")
    plain = families.plain_peft(families.as_published(model), tmp_path / "a")
    expected = torch.cat([tiny.plain_logprobs(plain, *sample) for sample in SAMPLES])
    (expected @ weights(SAMPLES)).backward()
    gradients = torch.cat([p.grad.flatten() for p in plain.parameters() if p.grad is not None])
    for budget, on_gpu in ((1000, False), (20, True)):
        monkeypatch.setattr(causal_attention, "has_lower_right_kernels", lambda *_, x=on_gpu: x)
        torch.testing.assert_close(train(policy, SAMPLES, budget), expected, rtol=0, atol=2e-4)
        tiny.assert_near(tiny.gradients(policy), gradients, 1e-3)


@pytest.mark.parametrize("targets", [None, ["down_proj"]])  # Then the first keys have no gradient.
def test_a_long_prompt_is_fed_once_for_all_of_its_passes(llama, targets):
    cohort = tiny.load_cohort({"a": {"model": llama, "lora": {"target_modules": targets}}})
    policy, prompt = cohort.policies["a"], ids(100)
    samples = [Sample(prompt, ids(12)) for _ in range(4)]
    expected, gradients = train(policy, samples, 1000), tiny.gradients(policy)
    with fed_shapes(cohort) as shapes:
        torch.testing.assert_close(train(policy, samples, 100), expected)
    assert shapes == [(1, 100), (1, 1 + 11 + 11), (1, 1 + 11 + 11)]
    tiny.assert_near(tiny.gradients(policy), gradients, 1e-5)


@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_no_mask_grows_with_the_square_of_a_reply(tiny_model, monkeypatch, kind, on_gpu):
    policy, calls = tiny.load_cohort({"a": tiny_model(kind)}).policies["a"], []
    attend = packed_attention.scaled_dot_product_attention

    def spy(query, key, value, mask=None, **options):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
        assert torch.backends.cuda.flash_sdp_enabled()
        calls.append(mask)
        return attend(query, key, value, mask, **options)

    for module in (packed_attention, causal_attention):
        monkeypatch.setattr(module, "scaled_dot_product_attention", spy)
    monkeypatch.setattr(causal_attention, "has_lower_right_kernels", lambda *_: on_gpu)
    policy.measure([Sample(ids(100), ids(3000))], 1.0, 4000)
    dense = [mask.shape[-2:] for mask in calls if type(mask) is torch.Tensor]
    if kind == "llama":
        assert not dense
        assert any(isinstance(mask, CausalBias) for mask in calls) == on_gpu
    else:  # A window of 6
        assert max(dense) == (512, 512 + 5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_trial_of_a_gpus_kernel_tells_a_wrong_alignment(monkeypatch, dtype):
    with torch.no_grad():
        assert causal_attention.lower_right_agrees(torch.device("cpu"), dtype)
        monkeypatch.setattr(causal_attention, "causal_lower_right", causal_upper_left)
        assert not causal_attention.lower_right_agrees(torch.device("cpu"), dtype)
