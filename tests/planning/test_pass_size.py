"""The size of a training pass, when the recipe gives none."""

from dataclasses import replace

import pytest
import transformers

from lightning_cohort import CohortDataModule, CohortModule, CohortTrainer
from lightning_cohort.core import ranks
from lightning_cohort.planning.pass_size import pass_tokens
from lightning_cohort.planning.plan import estimate, for_card, print_plan
from lightning_cohort.rollout import engine_choice
from lightning_cohort.rollout.memory import GB, USABLE
from tests import tiny


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    """A config with the layers of Qwen3-0.6B, and no weights."""
    folder = tmp_path_factory.mktemp("qwen")
    shape = {"hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28}
    shape |= {"num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": 128}
    transformers.Qwen3Config(**shape).save_pretrained(folder)
    tiny.save_tokenizer(folder, tiny.TEMPLATE)
    return str(folder)


def planned(model, engine="transformers", **options):
    rollout = {"max_new_tokens": 100, "engine": engine}
    module = CohortModule({"a": model}, tiny.HighFirst(), rollout=rollout, **options)
    data = CohortDataModule(tiny.problems(64), batch_size=64)
    return module, CohortTrainer(max_steps=2, accelerator="cpu").plan(module, data)


def on_card(run, gb):
    return pass_tokens(for_card(run, gb, keeps_dtype=False))


def test_a_gpu_gets_the_largest_size_that_plan_expects_to_fit(qwen):
    _, run = planned(qwen)

    def training_gb(card, tokens):
        *held, _, training = estimate(for_card(run, card, False), {"a": [50]}, tokens).values()
        return (sum(held) + training) / GB

    for card in (6, 16, 24):
        tokens = on_card(run, card)
        assert training_gb(card, tokens) <= USABLE * card < training_gb(card, 2 * tokens)
    assert (on_card(run, 1), on_card(run, 1000)) == (256, 16384)


def test_checkpointing_allows_more_and_vllm_and_fsdp_less(qwen, monkeypatch):
    monkeypatch.setattr(engine_choice, "find_spec", lambda _: True)
    _, run = planned(qwen)
    assert on_card(planned(qwen, gradient_checkpointing=True)[1], 6) > 4 * on_card(run, 6)
    assert on_card(planned(qwen, "auto")[1], 6) < on_card(run, 6)
    sharded = replace(run, hardware=run.hardware._replace(is_sharded=True))
    assert on_card(sharded, 24) == on_card(run, 24) // 2


def test_a_cpu_gets_small_passes(llama, tmp_path):
    assert pass_tokens(planned(llama)[1]) == 512
    assert pass_tokens(planned(tiny.save_model(tmp_path, "lfm2"))[1]) == 256


def test_a_number_is_used_as_it_is_and_plan_says_which(llama, capsys):
    for given, line in ((None, "16384, chosen for this device"), (99999, "99999, as the recipe")):
        print_plan(for_card(planned(llama, micro_batch_tokens=given)[1], 16, False))
        assert f"(model.micro_batch_tokens): {line}" in capsys.readouterr().out


def test_every_rank_takes_the_smallest_size(llama, monkeypatch):
    module, run = planned(llama)
    monkeypatch.setattr(ranks, "gather", lambda own: [own, own // 2])
    module.use(run)
    assert module.sampler.limits.micro_batch_tokens == 256
    assert module.recipe()["micro_batch_tokens"] is None
