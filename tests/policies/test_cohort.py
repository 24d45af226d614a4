import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from lightning_cohort import CohortError, Problem
from lightning_cohort.objective.packing import Sample
from tests import tiny

SAMPLE = Sample((5, 6, 7), (8, 9, 10))


def logprobs(policy, **options):
    return policy.measure([SAMPLE], 1.0, 100, **options)[SAMPLE]["logprobs"]


def test_policies_on_one_model_share_its_base(llama, tiny_model):
    models = {"a": llama, "b": f"{llama}/", "c": tiny_model("gpt2")}
    cohort = tiny.load_cohort({name: {"model": model} for name, model in models.items()})
    a, b, c = cohort.policies.values()
    assert a.base is b.base is not c.base
    assert not torch.allclose(logprobs(a), logprobs(b))


def test_only_unfrozen_adapters_are_trainable_whichever_ran_last(llama, adapter):
    cohort = tiny.load_cohort(
        {
            "a": {"model": llama, "adapter": adapter},
            "b": {"model": llama},
            "c": {"model": llama, "frozen": True},
        }
    )
    expected = {id(p) for name in "ab" for p in cohort.policies[name].parameters.values()}
    for policy in cohort.policies.values():
        for reference in (False, True):
            logprobs(policy, reference=reference)
            assert {id(p) for p in cohort.parameters() if p.requires_grad} == expected


def test_an_existing_adapter_is_the_start_and_the_reference(llama, adapter):
    policy = tiny.load_cohort({"a": {"model": llama, "adapter": adapter}}).policies["a"]
    expected = tiny.plain_logprobs(tiny.plain_peft(llama, adapter), *SAMPLE)
    torch.testing.assert_close(logprobs(policy), expected)
    for parameter in policy.parameters.values():
        parameter.data.zero_()
    torch.testing.assert_close(logprobs(policy, reference=True), expected)


def test_the_vision_tower_gets_no_adapter(tiny_model):
    for lora in ({}, {"target_modules": ["q_proj"]}):
        cohort = tiny.load_cohort({"a": {"model": tiny_model("gemma3"), "lora": lora}})
        names = cohort.policies["a"].parameters
        assert names
        assert all("language_model" in name for name in names)


def test_awkward_names_round_trip_and_a_missing_tensor_is_an_error(llama):
    settings = {name: {"model": llama} for name in ("p1", "p10", "mlp", "lora_A")}
    settings["mlp"] |= {"frozen": True}
    source, target = tiny.load_cohort(settings), tiny.load_cohort(settings)
    for parameter in target.stored_tensors().values():
        parameter.zero_()
    stored = source.stored_tensors()
    assert len(stored) == 4 * 2 * 7 * 2
    target.restore(stored)
    for name in settings:
        tiny.assert_identical(logprobs(target.policies[name]), logprobs(source.policies[name]))
    missing, _ = stored.popitem()
    with pytest.raises(CohortError, match=missing):
        target.restore(stored)


def test_an_adapter_for_another_model_is_refused(adapter, tmp_path):
    other = tiny.save_model(tmp_path, num_hidden_layers=1)
    with pytest.raises(CohortError, match="does not fit this model"):
        tiny.load_cohort({"a": {"model": other, "adapter": adapter}})


@pytest.mark.parametrize("change", [{"init_lora_weights": "pissa"}, {"modules_to_save": ["norm"]}])
def test_an_adapter_that_would_change_the_shared_base_is_refused(llama, adapter, tmp_path, change):
    config = shutil.copytree(adapter, tmp_path / "adapter") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(CohortError, match=next(iter(change))):
        tiny.load_cohort({"a": {"model": llama, "adapter": str(config.parent)}})


def test_a_model_with_missing_weights_is_refused(tmp_path):
    tiny.save_model(tmp_path)
    weights = load_file(tmp_path / "model.safetensors")
    del weights["lm_head.weight"]
    save_file(weights, tmp_path / "model.safetensors", metadata={"format": "pt"})
    with pytest.raises(CohortError, match="lm_head"):
        tiny.load_cohort({"a": {"model": str(tmp_path)}})


def chat(model, **settings):
    return tiny.load_cohort({"a": {"model": model, **settings}}).policies["a"].chat


def test_a_policys_own_prompt(llama):
    own = chat(
        llama,
        system_prompt="Be brief.",
        chat_template_kwargs={"think": True},
        answer_prefix="{sum} = \\boxed{x} \\frac{a}{b}",
    )
    prompt = own.render("Add.", Problem("", fields={"sum": "1 + 1"}))
    assert prompt.prefill == "<think>1 + 1 = \\boxed{x} \\frac{a}{b}"
    assert prompt.text == f"<s>system: Be brief.<end>user: Add.<end>assistant: {prompt.prefill}"
    assert own.encode_prompt(prompt).count(tiny.BOS) == 1
    reply = own.encode_reply("a</think>b<s>")
    assert own.decode(reply) == "a</think>b<s>" and tiny.BOS not in reply


def test_a_model_without_a_template(tmp_path):
    plain = {"system_prompt": "Sums.", "answer_prefix": "A:", "prompt_format": "plain"}
    own = chat(tiny.save_model(tmp_path, template=None), **plain)
    prompt = own.render("Add.", Problem(""))
    assert prompt.text == "Sums.\n\nAdd.\nA:"
    assert own.encode_prompt(prompt).count(tiny.BOS) == 1


def test_misspelled_prompt_settings_are_refused(llama):
    with pytest.raises(CohortError, match="no option 'thinking'"):
        chat(llama, chat_template_kwargs={"thinking": True})
    with pytest.raises(CohortError, match="Did you mean 'question'"):
        chat(llama, answer_prefix="{qestion} =").render("", Problem(""))
    with pytest.raises(CohortError, match="Did you mean 'q_proj'"):
        chat(llama, lora={"target_modules": ["q_prj"]})
