"""Co-rewarding-II: the vote, the average, and its place in the checkpoint."""

import math

import pytest
import torch
from lightning import Callback

from lightning_cohort import CohortModule, Problem
from lightning_cohort.methods import TTRL, CoRewarding
from lightning_cohort.tasks import MathTask
from tests import tiny


def test_the_average_votes_and_earns_nothing():
    method, answers = CoRewarding(3), {"a": "112", "a.ema": "232"}
    method.bind(["a"], task := MathTask())
    generate = tiny.scripted_generate(task, lambda request, n: answers[request.policy][n])
    method.score(episodes := method.rollout([Problem("?")], generate))
    assert [turn.reward for turn in episodes[0].turns] == [0, 0, 1, None, None, None]


class Weights(Callback):
    """The policy's and its average's, before each step and at the end."""

    def __init__(self):
        self.seen = []

    def on_train_batch_start(self, trainer, module, *args):
        self.on_train_end(trainer, module)

    def on_train_end(self, trainer, module):
        models = module.cohort.local_models.values()
        self.seen.append([{k: p.detach().clone() for k, p in m.parameters.items()} for m in models])


def fit(folder, policy, **options):
    method = CoRewarding(ema_start=0.5, ema_end=0.9, reward_funcs=[first_token])
    return tiny.fit(folder, {"a": policy}, steps=3, method=method, task=tiny.FirstByte(), **options)


def first_token(completion_ids, **_):
    return [ids[0] % 3 for ids in completion_ids]


def test_the_average_follows_the_papers_rule_and_is_what_is_sampled(llama, tmp_path):
    policy = {"model": llama, "adapter": tiny.save_adapter(tmp_path / "start", llama)}
    module, run = fit(tmp_path / "run", policy, trainer={"callbacks": [weights := Weights()]})
    expected = weights.seen[0][0]
    for step, (own, average) in enumerate(weights.seen):
        decay = 0.9 - 0.4 * (1 + math.cos(math.pi * step / 3)) / 2
        expected = {key: decay * expected[key] + (1 - decay) * own[key] for key in own}
        torch.testing.assert_close(average, expected)
    assert not any(torch.allclose(own[key], average[key]) for key in own)
    teacher = module.cohort.averages["a.ema"]
    for key, parameter in teacher.parameters.items():
        parameter.data.copy_(weights.seen[2][1][key])
    teacher.save_adapter(tmp_path / "teacher")
    turn = run.batches[2].episodes[0].by("a.ema")[0]
    plain = tiny.plain_peft(llama, tmp_path / "teacher")
    tiny.assert_near(
        torch.tensor(turn.logprobs), tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids)
    )
    assert [path.name for path in (tmp_path / "run/adapters").iterdir()] == ["a"]


def test_a_resumed_run_is_the_same_and_the_average_is_optional(llama, tmp_path):
    fit(tmp_path / "whole", llama)
    with pytest.raises(tiny.Crash.Error):
        fit(tmp_path / "cut", llama, trainer={"callbacks": [tiny.Crash(2)]})
    fit(tmp_path / "cut", llama, ckpt_path="last")
    whole, cut = (tiny.checkpoint(tmp_path / name)["state_dict"] for name in ("whole", "cut"))
    torch.testing.assert_close(whole, cut, rtol=0, atol=0)
    adapter = {key: tensor for key, tensor in whole.items() if "/adapter/" in key}
    assert len(whole) == 2 * len(adapter)
    for method, stored in ((TTRL(), whole), (CoRewarding(), adapter)):
        cohort = CohortModule({"a": llama}, method).cohort
        cohort.load(tiny.Hardware.choose("cpu", None))
        cohort.restore(stored)
        for key, tensor in cohort.stored_tensors().items():
            assert torch.equal(tensor, adapter[key.replace("/average/", "/adapter/")])
