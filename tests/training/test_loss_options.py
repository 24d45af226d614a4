"""The whole update, against TRL's loss on plain PEFT, after the weights have moved."""

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from trl.rewards import get_soft_overlong_punishment

from lightning_cohort import CohortError, CohortModule, Episode, Problem, Turn
from lightning_cohort.objective.advantages import penalize_overlong
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.limits import MemoryLimits
from lightning_cohort.training.update import PolicyUpdate
from tests import tiny
from tests.trl_loss import trl_loss

PROMPT, TEMPERATURE, LIMIT = (0, 9, 8, 7), 0.8, 9
REPLIES = [(5, 6, 7, 8, 9, 10, 11), (12, 2), tuple(range(20, 29)), (40, 41, 2, 43, 44, 2), (50, 2)]
ADVANTAGES = [1.0, -0.7, 0.9, -1.2, 0.0]
TOOL_MASK = (True, True, True, False, False, True)


def scored(model):
    rows = [tiny.plain_distribution(model, PROMPT, reply, TEMPERATURE) for reply in REPLIES]
    chosen = [row[range(len(r)), list(r)] for row, r in zip(rows, REPLIES, strict=True)]
    entropies = [-(row.exp() * row).sum(-1) for row in rows]
    return pad_sequence(chosen, batch_first=True), pad_sequence(entropies, batch_first=True)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"importance_sampling_level": "sequence", "clip_low": 0.003, "clip_high": 0.003},
        {"importance_sampling_level": "sequence", "normalization": "sequence"},
        {"loss_type": "cispo", "clip_high": 0.05},
        {"loss_type": "cispo", "clip_high": 0.01, "importance_sampling_level": "sequence"},
        {"entropy_coef": 2.0},
        {"entropy_coef": 2.0, "normalization": "constant", "mask_truncated_completions": True},
        {"mask_truncated_completions": True},
        {"mask_truncated_completions": True, "normalization": "sequence"},
    ],
    ids=str,
)
def test_loss_and_gradient_match_trl(llama, adapter, tmp_path, options):
    settings = LossSettings(**options)
    policy = tiny.load_cohort({"a": {"model": llama, "adapter": adapter}}).policies["a"]
    old = scored(tiny.plain_peft(llama, adapter))[0].detach()
    turns = [
        Turn("a", prompt_ids=PROMPT, token_ids=ids, logprobs=tuple(old[n, : len(ids)].tolist()))
        for n, ids in enumerate(REPLIES)
    ]
    turns[2].truncated, turns[3].tool_mask = True, TOOL_MASK
    turns[3].logprobs = tuple(x * own for x, own in zip(turns[3].logprobs, TOOL_MASK, strict=True))
    advantages = {t: [a] * len(t.token_ids) for t, a in zip(turns, ADVANTAGES, strict=True)}
    limits = MemoryLimits()
    limits.micro_batch_tokens = 16
    given = {"sampling": Sampling(TEMPERATURE), "max_length": LIMIT, "limits": limits}
    update = PolicyUpdate(policy, turns, advantages, settings, **given)
    update.measure_start(with_old=True)
    assert update.sampler_gap() < 1e-5
    torch.manual_seed(0)
    for parameter in policy.parameters.values():
        parameter.data += 0.01 * torch.randn_like(parameter)
    policy.save_adapter(tmp_path)
    update.backward(torch.Tensor.backward)

    mask = torch.arange(LIMIT) < torch.tensor([*map(len, REPLIES)])[:, None]
    mask[3, : len(TOOL_MASK)] = torch.tensor(TOOL_MASK)
    mask[2] &= not settings.mask_truncated_completions
    moved = tiny.plain_peft(llama, tmp_path)
    logprobs, entropies = scored(moved)
    values = {"logprobs": logprobs, "entropies": entropies, "old": old, "sampler": old}
    loss = trl_loss(settings, values | {"advantages": torch.tensor(ADVANTAGES)}, mask, LIMIT)
    loss.backward()
    assert update.metrics["loss"] == pytest.approx(loss.item(), abs=1e-5)
    assert "clip_high" not in options or 0 < update.metrics["clipped"] < 1
    tiny.assert_near(tiny.gradients(policy), tiny.plain_gradients(moved))


def test_the_soft_length_penalty_is_trls(pair, tmp_path):
    rollout = {"max_new_tokens": 12, "stop": list("aeiouAEIOU0123456789")}
    _, run = tiny.fit(tmp_path, pair, loss={"soft_punish_cache": 8}, rollout=rollout, steps=1)
    turns = [turn for episode in run.batches[0].episodes for turn in episode.turns]
    expected = get_soft_overlong_punishment(12, 8)([turn.token_ids for turn in turns])
    assert {0, -1} < set(expected)
    assert [turn.reward - turn.token_ids[0] / 256 for turn in turns] == pytest.approx(expected)
    with pytest.raises(CohortError, match="soft_punish_cache must not be above"):
        CohortModule(pair, tiny.HighFirst(), loss={"soft_punish_cache": 600})


def test_a_reply_that_a_tools_result_cut_off_gets_the_whole_penalty():
    turn = Turn("a", token_ids=(5, 6), logprobs=(-1, -1), truncated=True, reward=0.0)
    penalize_overlong([Episode(Problem("Q"), [turn])], 100, 10)
    assert turn.reward == -1
