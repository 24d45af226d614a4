"""Sizes for a card, from a config with the size of Qwen3-4B and no weights."""

from types import SimpleNamespace

import pytest
import torch
import transformers

from lightning_cohort.core.hardware import Hardware
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout import engine_choice as selection
from lightning_cohort.rollout import memory
from lightning_cohort.rollout.memory import GB, SamplingMemory
from lightning_cohort.rollout.settings import RolloutSettings
from tests import families, tiny
from tests.decoding import engine_of


@pytest.fixture
def policies(tmp_path, monkeypatch):
    shape = {"hidden_size": 2560, "intermediate_size": 9728, "num_hidden_layers": 36}
    shape |= {"num_key_value_heads": 8, "head_dim": 128, "tie_word_embeddings": True}
    transformers.Qwen3Config(**shape).save_pretrained(tmp_path)
    tiny.save_tokenizer(tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=32 * GB))
    monkeypatch.setattr(memory.shutil, "disk_usage", lambda _: SimpleNamespace(free=32 * GB))
    return Cohort({"a": {"model": str(tmp_path), "quantization": "nf4"}}).local_models


def card(gb):
    return Hardware(torch.device("cuda"), torch.bfloat16, planned_bytes=gb * GB)


def cache_gb(policies, hardware, **settings):
    sizes = SamplingMemory(RolloutSettings(**settings), policies, hardware)
    return sizes.cache_bytes(beside=sizes.decoding_bytes()) / GB


def test_the_cache_takes_what_the_card_has_left(policies):
    # Four fifths of 16 GB, less 2.5 of weights, 0.5 for the adapter and AdamW, and 1.7 to work in
    assert cache_gb(policies, card(16)) == pytest.approx(8.1, abs=0.4)
    assert cache_gb(policies, card(80)) - cache_gb(policies, card(40)) == pytest.approx(32)
    assert cache_gb(policies, card(4)) == 0.5
    assert cache_gb(policies, card(80), kv_cache_gb=3) == 3
    assert cache_gb(policies, Hardware(torch.device("cpu"), torch.float32)) == 2


def test_vllm_gets_16_bits_where_they_fit_and_then_needs_no_plugin(policies, monkeypatch):
    monkeypatch.setattr(selection, "find_spec", lambda name: name == "vllm")
    assert selection.why_not_vllm(RolloutSettings(), policies, card(24)) is None
    assert "vllm-bnb-plugin" in selection.why_not_vllm(RolloutSettings(), policies, card(16))
    assert not SamplingMemory(RolloutSettings(kv_cache_gb=10), policies, card(24)).dequantizes
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(total=12 * GB))
    assert not SamplingMemory(RolloutSettings(), policies, card(24)).dequantizes


@pytest.mark.parametrize("family", ["qwen3.5", "granite4", "gemma4"])
def test_the_estimate_of_a_cache_is_near_what_it_holds(tmp_path, family):
    cohort = tiny.load_cohort({"a": families.save(tmp_path, *families.FAMILIES[family])})
    shape, source = engine_of(cohort).decoders[0]._shape, cohort.policies["a"].source
    assert source.paged_cache_bytes(torch.float32, tokens=1, rows=0) == shape.token_bytes
    # It leaves out the convolutions' states, which are small in a real model.
    assert shape.row_bytes / 2 <= source.paged_cache_bytes(torch.float32, 0, 1) <= shape.row_bytes
