"""Adapters pass between us and plain PEFT, whichever of a model's classes they were made on."""

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model

from lightning_cohort.objective.packing import Sample
from tests import families, tiny, tiny_vision

SAMPLE = Sample(tuple(range(10, 19)), (20, 21, 22, 23))
CLASSES = {"published": families.as_published, "text-only": families.as_text_only}


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    return families.save(tmp_path_factory.mktemp("qwen"), *families.FAMILIES["qwen3.5"])


def made_by_peft(folder, base, seed=0, **options):
    torch.manual_seed(seed)
    options = {"r": 4, "target_modules": "all-linear", "init_lora_weights": False} | options
    peft = get_peft_model(base, LoraConfig(**options)).eval()
    peft.save_pretrained(folder)
    return str(folder), tiny.plain_logprobs(peft, *SAMPLE)


def logprobs(policy):
    return policy.measure([SAMPLE], 1.0, 1024)[SAMPLE]["logprobs"]


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-4)


def test_ours_loads_on_the_published_class_and_fails_aloud_on_the_other(qwen, tmp_path):
    policy = tiny.load_cohort({"a": {"model": qwen}}).policies["a"]
    policy.save_adapter(tmp_path)
    plain = families.plain_peft(families.as_published(qwen), tmp_path)
    assert_close(logprobs(policy), tiny.plain_logprobs(plain, *SAMPLE))
    with pytest.raises(ValueError, match="not found in the base model"):
        families.plain_peft(families.as_text_only(qwen), tmp_path)


@pytest.mark.parametrize("load", CLASSES.values(), ids=CLASSES)
@pytest.mark.parametrize("kind", ["all", "some", "patterns"])
def test_theirs_starts_a_policy_from_either_class(qwen, tmp_path, load, kind):
    base = load(qwen)
    layer = next(name for name, _ in base.named_modules() if name.endswith("1.self_attn.q_proj"))
    options = {
        "all": {},
        "some": {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [1]},
        "patterns": {"rank_pattern": {layer: 2}, "alpha_pattern": {layer: 32}},
    }
    adapter, expected = made_by_peft(tmp_path / "sft", base, **options[kind])
    policy = tiny.load_cohort({"a": {"model": qwen, "adapter": adapter}}).policies["a"]
    assert_close(logprobs(policy), expected)
    policy.save_adapter(tmp_path / "saved")
    again = families.plain_peft(families.as_published(qwen), tmp_path / "saved")
    assert_close(tiny.plain_logprobs(again, *SAMPLE), expected)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["qwen3-moe", "granite4", "gpt-oss"])
def test_an_all_linear_adapter_of_a_mixture_of_experts_trains_on(tmp_path, family):
    model = families.save(tmp_path / "model", *families.FAMILIES[family])
    adapter, expected = made_by_peft(tmp_path / "sft", families.as_published(model))
    policies = {"a": {"model": model}, "b": {"model": model, "adapter": adapter}}
    assert_close(logprobs(tiny.load_cohort(policies).policies["b"]), expected)
    module, run = tiny.fit(tmp_path / "run", policies, gradient_checkpointing=True)
    for name, policy in module.cohort.policies.items():
        assert max(run.metric(f"train/{name}/sampler_gap")) < 1e-4
        saved = families.plain_peft(families.as_published(model), tmp_path / "run/adapters" / name)
        assert_close(logprobs(policy), tiny.plain_logprobs(saved, *SAMPLE))


def test_shared_experts_are_not_taken_for_the_fused_ones(tmp_path):
    """From 20 target modules on, PEFT shortens their names to endings such as `down_proj`."""
    options = families.FAMILIES["qwen3-moe"][1] | {"shared_expert_intermediate_size": 16}
    model = families.save(tmp_path / "model", "qwen2_moe", options | {"num_hidden_layers": 4})
    policy = tiny.load_cohort({"a": {"model": model}}).policies["a"]
    policy.save_adapter(tmp_path / "saved")
    plain = families.plain_peft(families.as_published(model), tmp_path / "saved")
    assert_close(logprobs(policy), tiny.plain_logprobs(plain, *SAMPLE))


@pytest.mark.slow
@pytest.mark.parametrize("order", ["ab", "ba"])
def test_an_adapted_vision_tower_is_its_own_policys_alone(tmp_path, order):
    model = tiny_vision.save_model(tmp_path / "model", "qwen2_5_vl")
    base = transformers.AutoModelForImageTextToText.from_pretrained(model)
    adapter, _ = made_by_peft(tmp_path / "sft", base, lora_alpha=4)
    both = {"a": {"model": model}, "b": {"model": model, "adapter": adapter}}
    options = {"steps": 1, "data": {"train": tiny_vision.problems()[:2]}}
    _, together = tiny.fit(tmp_path / order, {name: both[name] for name in order}, **options)
    for name in order:
        _, alone = tiny.fit(tmp_path / name, {name: both[name]}, **options)
        found = [
            [x for episode in run.batches[0].episodes for t in episode.by(name) for x in t.logprobs]
            for run in (together, alone)
        ]
        assert_close(*map(torch.tensor, found))
