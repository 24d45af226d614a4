"""The Sampler and the Collector, with no Trainer."""

import lightning
import pytest
import torch

from lightning_cohort import Problem, Request
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.methods import GRPO
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.records import Batch
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.rollout.sampler import Sampler, SamplingContext
from lightning_cohort.rollout.settings import RolloutSettings
from tests import tiny


@pytest.fixture
def sampler(llama, adapter, monkeypatch):
    monkeypatch.setattr(lightning.Trainer, "__init__", lambda *_, **__: pytest.fail("a Trainer"))
    cohort = Cohort({"a": {"model": llama, "adapter": adapter}, "b": llama})
    with Sampler(cohort, RolloutSettings(max_new_tokens=5)).running(Hardware.choose("cpu")) as made:
        yield made


def test_it_samples_the_policy_with_no_task_and_no_method(sampler, llama, adapter):
    asked = [Request("a", Problem("Why?"), n=2)]
    [first], [second] = sampler.generate(asked), sampler.generate(asked)
    assert len({turn.token_ids for turn in first + second}) == 4
    plain = tiny.plain_peft(llama, adapter)
    for turn in first:
        assert (turn.prompt, turn.answer) == ("<s>user: Why?<end>assistant: ", None)
        expected = tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids)
        torch.testing.assert_close(torch.tensor(turn.logprobs), expected, rtol=0, atol=1e-4)
    again = [sampler.generate(asked, SamplingContext(7))[0][0].token_ids for _ in range(2)]
    assert again[0] == again[1]


def test_the_engine_gets_the_adapters_once_for_each_change(sampler, monkeypatch):
    syncs = []
    monkeypatch.setattr(TransformersEngine, "sync", lambda engine: syncs.append(engine))
    for restores, expected in ((False, 1), (False, 1), (True, 2), (False, 2)):
        if restores:
            sampler.cohort.restore(sampler.cohort.stored_tensors())
        sampler.generate([Request("b", Problem("?"))])
        assert len(syncs) == expected


def test_a_collector_scores_a_step_and_plays_held_out_problems(sampler):
    method, task, problems = GRPO(4), tiny.FirstByte(), tiny.problems(2)
    method.bind(["a", "b"], task)
    collector = Collector(sampler, method, task)
    collector.collect(batch := Batch(list(problems)), step=3)
    assert [len(episode.turns) for episode in batch.episodes] == [8, 8]
    for episode in batch.episodes:
        right = [float(turn.answer == episode.problem.answer) for turn in episode.turns]
        assert [turn.reward for turn in episode.turns] == right
    assert {turn.reward for episode in batch.episodes for turn in episode.turns} == {0, 1}
    held = HeldOutSet(problems, task, samples=3, temperature=0)
    for episode in collector.evaluate(problems, held, collector.teams):
        assert [len({t.text for t in turns}) for turns in episode.finals.values()] == [1, 1]


def test_held_out_prompts_that_were_shortened_get_one_warning(sampler, capsys):
    method, task, problems = tiny.short_agon(), tiny.FirstByte(), tiny.problems(2)
    method.bind(["a", "b"], task)
    collector = Collector(sampler, method, task)
    for tokens, warnings in ((6, 0), (150, 1), (150, 0)):
        held = HeldOutSet(problems, task, samples=2, max_new_tokens=tokens)
        collector.evaluate(problems, held, collector.teams)
        assert capsys.readouterr().err.count("lost the middle of their draft") == warnings


def test_a_chat_that_outgrows_the_context_loses_its_oldest_exchanges_first(sampler):
    def prompt(last):
        texts = ["Rules", *(letter * 40 for letter in "abcdefghi"), last]
        chat = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]
        [[turn]] = sampler.generate(
            [Request("b", Problem("?"), prompt=chat, quote=last, drop_oldest=True)]
        )
        assert len(turn.prompt_ids) + 5 <= sampler.policy("b").source.context_length
        return turn

    turn = prompt("Last")
    kept = "".join(letter for letter in "abcdefghi" if letter * 40 in turn.prompt)
    assert kept == "ghi" and turn.shortened == 240
    assert turn.prompt.startswith("<s>user: Rules<end>assistant: ggg") and "Last" in turn.prompt
    assert "characters left out" in prompt("z" * 500).prompt
