"""What cannot be trained correctly is refused before its weights load, by name."""

import json
from pathlib import Path

import pytest
import torch
import transformers

from lightning_cohort import CohortError, Problem
from lightning_cohort.policies import base_model as base
from lightning_cohort.policies.checks import check_policies
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.policies.source import ModelSource
from tests import families, tiny


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    def message(policy, **options):
        monkeypatch.setattr(base, "load_model", lambda *_: pytest.fail("weights were loaded"))
        with pytest.raises(CohortError) as caught:
            tiny.fit(tmp_path / "run", {"a": policy}, **options)
        assert not (tmp_path / "run").exists()
        return str(caught.value)

    return message


def change_config(model, **changes):
    path = Path(model, "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return model


def test_a_reply_that_could_cross_longropes_switch(tmp_path, refusal):
    model = families.save(tmp_path / "model", *families.FAMILIES["phi"])
    message = refusal(model, rollout={"max_new_tokens": 60})
    assert "128" in message
    assert "max_new_tokens" in message


def test_replies_up_to_longropes_switch_are_the_plain_models(tmp_path):
    model = families.save(tmp_path / "model", *families.FAMILIES["phi"])
    module, _ = tiny.fit(tmp_path / "first", {"a": model}, steps=1)
    problem, chat = Problem("?"), module.cohort.policies["a"].chat
    room = 128 - len(chat.encode_prompt(chat.render(module.task.prompt(problem), problem)))
    options = {"rollout": {"max_new_tokens": room}, "data": {"train": [problem], "batch_size": 1}}
    _, run = tiny.fit(tmp_path / "run", {"a": model}, steps=1, **options)
    turn = max(run.batches[0].episodes[0].turns, key=lambda turn: len(turn.token_ids))
    assert len(turn.prompt_ids + turn.token_ids) == 128
    plain = tiny.plain_logprobs(families.as_published(model), turn.prompt_ids, turn.token_ids)
    torch.testing.assert_close(torch.tensor(turn.logprobs), plain, rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gemma3_text", {"use_bidirectional_attention": True}),
        ("bert", {}),
        ("t5", {}),
        ("xlnet", {}),
    ],
)
def test_a_model_that_is_not_causal(tmp_path, refusal, kind, options):
    transformers.AutoConfig.for_model(kind, **options).save_pretrained(tmp_path / "model")
    tiny.save_tokenizer(tmp_path / "model")
    message = refusal(str(tmp_path / "model"))
    assert str(tmp_path / "model") in message
    assert "decoder-only" in message


@pytest.mark.parametrize("method", ["gptq", "awq", "compressed-tensors", "unheard-of"])
def test_a_quantization_with_no_backward_pass(tmp_path, refusal, method):
    model = tiny.save_model(tmp_path / "model")
    change_config(model, quantization_config={"quant_method": method, "bits": 4})
    assert f"'{model}' is quantized with {method}" in refusal(model)


def test_quantizing_twice(tmp_path, refusal):
    stored = {"quant_method": "bitsandbytes", "load_in_4bit": True}
    model = change_config(tiny.save_model(tmp_path / "model"), quantization_config=stored)
    assert "already quantized with nf4" in refusal({"model": model, "quantization": "int8"})


def test_an_adapter_of_another_model(tmp_path, refusal, adapter):
    model = tiny.save_model(tmp_path / "model", intermediate_size=64)
    assert "does not fit this model" in refusal({"model": model, "adapter": adapter})


def test_the_cache_of_layers_whose_heads_differ_in_size(tmp_path):
    options = tiny._WINDOWED | {"global_head_dim": 16, "hidden_size_per_layer_input": 0}
    folder = families.save(tmp_path, "gemma4_text", options)
    cache = families.as_published(folder)(torch.tensor([[5, 6, 7]])).past_key_values
    held = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    assert 3 * ModelSource(folder).cache_bytes_per_token(torch.float32) == held


@pytest.mark.parametrize("family", ["qwen3.5", "gemma4"])
def test_images_for_a_model_that_cannot_share_prompts(tmp_path, family):
    model = families.save(tmp_path, *families.FAMILIES[family])
    cohort = Cohort({"a": model})
    with pytest.raises(CohortError, match="cannot be trained on images"):
        check_policies(cohort, is_sharded=False, shown_images={"a"})
