"""The forward passes on fake CUDA tensors, under CUDA's autocast, where a CPU tensor is an error.

Fake tensors have no values, so these tests show that a pass runs, and not that it is right.
"""

import copy

import pytest
import torch
import transformers

from benchmarks.decode_cost.bases import fake_base
from benchmarks.decode_cost.fake_cuda import DEVICE, H100, L4, T4, fake_cuda
from benchmarks.decode_cost.models import Setup
from benchmarks.decode_cost.replies import EAGER, SetReply, decode
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.fast import causal_attention
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.transformers import step
from lightning_cohort.rollout.engines.transformers.drawing import as_uniforms, draw
from lightning_cohort.rollout.engines.transformers.step import Shortcut
from tests import families

FIRST, SECOND = tuple(range(10, 19)), tuple(range(20, 25))
CARDS = {"llama": T4, "gemma4": H100, "qwen3.5": H100, "gpt-oss": L4}


@pytest.fixture(params=CARDS)
def on_card(request, monkeypatch):
    monkeypatch.setattr(causal_attention, "has_lower_right_kernels", lambda *_: False)
    kind, options = families.FAMILIES[request.param]
    config = transformers.AutoConfig.for_model(kind, **copy.deepcopy(options))
    with fake_base(config, Setup("", "", CARDS[request.param], reply=8, adapters=2)) as found:
        yield found


def decode_one_step(base, adapters, shortcuts):
    """After the prompts' passes and the first tokens, one reply ends and two go on."""
    replies = [[SetReply(FIRST, 1, 2), SetReply(FIRST, 2, 2)], [SetReply(SECOND, 2, 2)]]
    steps = []

    def graph(forward, *inputs):
        steps.append(forward(*inputs))
        return steps[-1]

    decode(base, adapters, replies, graph=graph, shortcuts=shortcuts, sampling=Sampling())
    [drawn] = steps
    return drawn


@pytest.mark.slow
def test_sampling_and_scoring(on_card):
    base, adapters = on_card
    assert base.mixable == set(adapters)
    for shortcuts in (EAGER, EAGER - {Shortcut.FUSED}):
        tokens, logprobs = decode_one_step(base, adapters, shortcuts)
        assert (tokens.device, tokens.dtype) == (DEVICE, torch.long)
        assert (logprobs.device, logprobs.dtype) == (DEVICE, torch.float32)

    samples = [Sample(FIRST, (5, 6, 7)), Sample(FIRST, (8, 9))]
    with torch.no_grad(), base.using(adapters[0]), base.scorer.scoring():
        found = [
            base.scorer.score(batch, 0.7, cache=cache)[0]
            for budget in (1024, 11)  # In the smaller, the prompt's keys are kept between passes.
            for batch, cache in base.passes(samples, budget)
        ]
    assert sum(map(len, found)) == 2 * 5
    assert {(each.device, each.dtype) for each in found} == {(DEVICE, torch.float32)}


@pytest.mark.parametrize("sampling", [Sampling(0.0), Sampling(1.0), Sampling(0.6, 0.95)])
def test_drawing(sampling):
    with fake_cuda(T4), torch.autocast("cuda", torch.float16):
        logits = torch.empty(3, 1000, dtype=torch.float16, device=DEVICE)
        tokens, logprobs = draw(logits, as_uniforms([0.1, 0.5, 0.9], DEVICE), sampling)
    assert (tokens.shape, tokens.device) == ((3,), DEVICE)
    assert (logprobs.dtype, logprobs.device) == (torch.float32, DEVICE)


@pytest.mark.slow
@pytest.mark.parametrize("on_card", ["llama"], indirect=True)
def test_a_tensor_that_the_step_leaves_on_the_cpu_is_caught(on_card, monkeypatch):
    monkeypatch.setattr(step, "as_uniforms", lambda values, _: torch.tensor(values))
    with pytest.raises(RuntimeError, match=r"two (different )?devices"):
        decode_one_step(*on_card, EAGER)
