"""Every shortcut, against plain PEFT on one unpadded sequence at a time."""

import random

import pytest
import torch
from transformers import LlamaForCausalLM
from transformers.models.llama.modeling_llama import LlamaMLP

from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.fast import onednn
from tests import tiny

RNG = random.Random(0)


def ids(length):
    return tuple(RNG.randrange(3, 250) for _ in range(length))


# Prompts and replies both shorter and longer than the sliding windows, which are 6 wide.
SAMPLES = [Sample(p, ids(n)) for p in (ids(3), ids(20), ids(17)) for n in (1, 4, 19, 11)]


def assert_matches_plain_peft(policy, folder):
    policy.save_adapter(folder)
    plain = tiny.plain_peft(policy.settings.model, folder)
    expected = torch.cat([tiny.plain_logprobs(plain, *sample, 0.8) for sample in SAMPLES])
    weights = torch.linspace(-1, 2, len(expected))
    (expected @ weights).backward()
    with policy.scoring():
        logprobs, _ = policy.base.scorer.score(SAMPLES, 0.8)
        (logprobs @ weights).backward()
    torch.testing.assert_close(logprobs, expected, rtol=0, atol=1e-4)
    slopes = [p.grad.flatten() for p in plain.parameters() if p.grad is not None]
    tiny.assert_near(tiny.gradients(policy), torch.cat(slopes))


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_logprobs_and_gradients(tiny_model, tmp_path, kind, checkpointing):
    model = {"model": tiny_model(kind)}
    cohort = tiny.load_cohort({"a": model, "b": model}, gradient_checkpointing=checkpointing)
    policy = cohort.policies["b"]
    assert policy.base.scorer.shares_prompts == (kind not in tiny.PLAIN_ONLY)
    assert policy.base.scorer.chunks_logits
    assert_matches_plain_peft(policy, tmp_path)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("kind", ["llama", "qwen3", "gemma2", "gemma3", "gpt2", "lfm2"])
def test_onednn(tiny_model, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(onednn, "_prefers_onednn", lambda: True)
    monkeypatch.setattr(onednn, "_ONEDNN_FROM", 0)
    policy = tiny.load_cohort({"a": {"model": tiny_model(kind)}}).policies["a"]
    assert type(policy.base.scorer.model.get_output_embeddings()) is onednn.OneDnnLinear
    assert_matches_plain_peft(policy, tmp_path)


@pytest.mark.parametrize("option", ["use_dora", "use_rslora", "lora_bias"])
def test_other_kinds_of_lora(llama, tmp_path, option):
    adapter = tiny.save_adapter(tmp_path / "start", llama, **{option: True})
    cohort = tiny.load_cohort({"a": {"model": llama}, "b": {"model": llama, "adapter": adapter}})
    assert_matches_plain_peft(cohort.policies["b"], tmp_path)


def test_sharing_can_be_turned_off(llama, tmp_path):
    policy = tiny.load_cohort({"a": {"model": llama}}, share_prompts=False).policies["a"]
    assert not policy.base.scorer.shares_prompts
    assert_matches_plain_peft(policy, tmp_path)


def test_an_unknown_change_to_the_logits_takes_the_plain_path(llama, tmp_path, monkeypatch):
    forward = LlamaForCausalLM.forward

    def clamped(self, **inputs):
        output = forward(self, **inputs)
        output.logits = output.logits.clamp(max=2)
        return output

    monkeypatch.setattr(LlamaForCausalLM, "forward", clamped)
    policy = tiny.load_cohort({"a": {"model": llama}}).policies["a"]
    assert not policy.base.scorer.chunks_logits
    assert_matches_plain_peft(policy, tmp_path)


def test_an_undeclared_recurrence_takes_the_plain_path(llama, tmp_path, monkeypatch):
    forward = LlamaMLP.forward
    monkeypatch.setattr(LlamaMLP, "forward", lambda self, x: forward(self, x).cumsum(1))
    policy = tiny.load_cohort({"a": {"model": llama}}).policies["a"]
    assert not policy.base.scorer.shares_prompts
    assert_matches_plain_peft(policy, tmp_path)


def test_each_prompt_is_fed_once(llama):
    policy = tiny.load_cohort({"a": {"model": llama}}).policies["a"]
    fed = []
    embedding = policy.base.scorer.model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, args: fed.append(args[0].numel())):
        policy.measure(SAMPLES + SAMPLES, 1.0, 1000)
    assert fed == [3 + 20 + 17 + 3 * (0 + 3 + 18 + 10)]


def test_dropout_is_off_and_checkpointing_on_in_training_mode(tmp_path):
    dropouts = {"attn_pdrop": 0.5, "resid_pdrop": 0.5, "embd_pdrop": 0.5}
    model = tiny.save_model(tmp_path / "model", "gpt2", **dropouts)
    adapter = tiny.save_adapter(tmp_path / "adapter", model, lora_dropout=0.5, fan_in_fan_out=True)
    cohort = tiny.load_cohort(
        {"a": {"model": model, "adapter": adapter}}, gradient_checkpointing=True
    )
    cohort.train()
    policy, calls = cohort.policies["a"], []
    scorer = policy.base.scorer
    scorer.model.transformer.h[0].ln_1.register_forward_hook(lambda *_: calls.append(1))
    with policy.scoring():
        first, second = (scorer.score(SAMPLES, 1.0)[0] for _ in range(2))
        assert len(calls) == 2
        first.sum().backward()
    assert len(calls) == 3
    tiny.assert_identical(first, second)
