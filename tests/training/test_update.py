"""Gradients on fixed turns. AdamW would hide a wrong scale, so no test here takes its step."""

import random

import pytest
import torch

from lightning_cohort import Turn
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.limits import MemoryLimits
from lightning_cohort.training.update import PolicyUpdate
from tests import tiny


def fixed_turns():
    """Uneven lengths, a repeated reply, and a last group with no signal."""
    rng, advantages = random.Random(0), {}
    for length, values in ((5, [1, -2, 0.5, 0]), (9, [0.3, -1, 1, 2]), (4, [0, 0, 0, 0])):
        prompt = tuple(rng.choices(range(3, 250), k=length))
        replies = [tuple(rng.choices(range(3, 250), k=rng.randint(1, 12))) for _ in range(3)]
        for reply, value in zip([replies[0], *replies], values, strict=True):
            turn = Turn("a", prompt_ids=prompt, token_ids=reply, logprobs=(-5.0,) * len(reply))
            advantages[turn] = [value] * len(reply)
    return advantages


def run(policy, advantages, budget=1000, **settings):
    options = {
        "sampling": Sampling(),
        "max_length": 16,
        "limits": MemoryLimits(micro_batch_tokens=budget),
    }
    update = PolicyUpdate(policy, list(advantages), advantages, LossSettings(**settings), **options)
    passes = []
    update.measure_start(with_old=False)
    update.backward(lambda loss: passes.append(loss.backward()))
    return update, len(passes)


@pytest.mark.parametrize("kl_coef", [0.0, 0.3])
@pytest.mark.parametrize("normalization", ["token", "sequence", "constant"])
def test_every_layout_gives_the_textbook_gradient(llama, tmp_path, normalization, kl_coef):
    cohort, advantages = tiny.load_cohort({"a": {"model": llama}}), fixed_turns()
    policy = cohort.policies["a"]
    policy.save_adapter(tmp_path)
    plain = tiny.plain_peft(llama, tmp_path)
    for turn, values in advantages.items():
        with torch.no_grad(), plain.disable_adapter():
            reference = tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids)
        logp = tiny.plain_logprobs(plain, turn.prompt_ids, turn.token_ids)
        weight = (logp.detach() + 5).exp().clamp(max=2)
        kl = (reference - logp).exp() - (reference - logp) - 1
        normalizer = {
            "token": sum(map(len, advantages.values())),
            "sequence": 12 * len(values),
            "constant": 12 * 16,
        }[normalization]
        ((kl_coef * kl - values[0] * weight * logp).sum() / normalizer).backward()
    expected = torch.cat([p.grad.flatten() for p in plain.parameters() if p.requires_grad])

    counts = set()
    for budget in (1000, 60, 35, 20, 1):
        cohort.zero_grad()
        counts.add(run(policy, advantages, budget, normalization=normalization, kl_coef=kl_coef)[1])
        tiny.assert_near(tiny.gradients(policy), expected, 1e-5)
    assert 1 in counts
    assert len(counts) >= 4


def test_checkpointing_changes_nothing_with_two_policies_and_their_references(llama, adapter):
    found = []
    for checkpointing in (False, True):
        settings = {"a": {"model": llama, "adapter": adapter}, "b": {"model": llama}}
        policies = tiny.load_cohort(
            settings, gradient_checkpointing=checkpointing
        ).policies.values()
        for policy in policies:
            run(policy, fixed_turns(), 30, kl_coef=0.5)
        found.append(torch.cat([tiny.gradients(policy) for policy in policies]))
    tiny.assert_near(*found, 1e-6)


def test_turns_with_no_advantage_cost_no_forward_pass_but_for_the_gap(llama):
    policy, fed = tiny.load_cohort({"a": {"model": llama}}).policies["a"], []
    embedding = policy.base.scorer.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, args: fed.append(args[0].numel()))
    silent = {turn: [0.0] * len(values) for turn, values in fixed_turns().items()}
    update, _ = run(policy, silent)
    assert fed == []
    assert update.sampler_gap() > 0
    assert len(fed) == 1
    assert all(parameter.grad is None for parameter in policy.parameters.values())


def test_a_demonstration_has_no_importance_weight_and_no_part_in_the_gap(llama):
    cohort = tiny.load_cohort({"a": {"model": llama}})
    policy, tokens = cohort.policies["a"], {"prompt_ids": (5, 6), "token_ids": (7, 8)}
    update, _ = run(policy, {Turn("a", demonstration=True, **tokens): [1.0, 1.0]})
    assert update.sampler_gap() is None
    shown = tiny.gradients(policy)
    cohort.zero_grad()
    run(policy, {Turn("a", logprobs=(-1.0, -1.0), **tokens): [1.0, 1.0]}, importance_cap=None)
    tiny.assert_near(shown, tiny.gradients(policy), 1e-6)
