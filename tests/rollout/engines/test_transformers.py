from collections import Counter

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from lightning_cohort import CohortError
from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.fast import shared_cache
from lightning_cohort.rollout.engines.base import Job, Sampling
from lightning_cohort.rollout.engines.drawing import draw
from lightning_cohort.rollout.engines.transformers import TransformersEngine, decode_batches
from tests import tiny

PROMPTS = [tuple(range(10, 13)), tuple(range(30, 47)), tuple(range(50, 67)), (70,)]
JOBS = [Job("a", p, n, 100 * i + n) for i, p in enumerate(PROMPTS) for n in (1, 5, 14)]


def policy_of(model, **options):
    return tiny.load_cohort({"a": {"model": model}}, **options).policies["a"]


def sample(policy, jobs=JOBS, gb=1.0, **options):
    counted = []
    found = TransformersEngine({"a": policy}, gb).sample(jobs, Sampling(**options), counted.append)
    assert sum(counted) == sum(job.max_new_tokens for job in jobs)
    return found


@pytest.mark.parametrize("share", [True, False])
@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_logprobs_are_plain_pefts(tiny_model, tmp_path, monkeypatch, kind, share):
    monkeypatch.setattr(shared_cache, "PREFILL_TOKENS", 20)
    policy = policy_of(tiny_model(kind), share_prompts=share)
    assert policy.base.shares_cache == (share and kind not in tiny.PLAIN_ONLY)
    policy.save_adapter(tmp_path)
    plain = tiny.plain_peft(tiny_model(kind), tmp_path)
    for job, reply in zip(JOBS, sample(policy, temperature=1.3), strict=True):
        expected = tiny.plain_logprobs(plain, job.prompt, tuple(reply.ids), 1.3)
        assert reply.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_large_queries_and_keys_keep_their_differences_in_half_precision(tmp_path, dtype):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model("qwen2", **tiny.CONFIGS["llama"][1])
    )
    for name, parameter in model.named_parameters():
        if name.endswith(("q_proj.bias", "k_proj.bias")):
            parameter.data[3::4] = 60  # Where the rotation is slowest, as in Qwen2.5
    model.save_pretrained(tmp_path)
    tiny.save_tokenizer(tmp_path)
    policy = tiny.load_cohort({"a": {"model": str(tmp_path)}}, dtype).policies["a"]
    assert policy.base.shares_cache
    gaps = []
    for job, reply in zip(JOBS, sample(policy), strict=True):
        [scored] = policy.measure([Sample(job.prompt, tuple(reply.ids))], 1.0, 99).values()
        gaps += (scored["logprobs"] - torch.tensor(reply.logprobs)).abs().tolist()
    assert sum(gaps) / len(gaps) < 0.03


def test_replies_do_not_depend_on_waves_order_or_sharing(llama):
    def ids(*args, **options):
        return [reply.ids for reply in sample(*args, **options)]

    policy = policy_of(llama)
    expected = ids(policy)
    assert ids(policy, gb=1e-5) == expected
    assert ids(policy, JOBS[::-1])[::-1] == expected
    assert ids(policy_of(llama, share_prompts=False)) == expected


def test_waves_keep_to_the_budget():
    found = list(decode_batches(JOBS, 70, pad=True))
    assert Counter(job for wave in found for job in wave) == Counter(JOBS)
    for wave in found:
        longest = max(len(j.prompt) for j in wave) + max(j.max_new_tokens for j in wave)
        assert len(wave) * longest <= 70
    assert 1 < len(found) < len(JOBS)


def test_a_prompt_is_fed_once_and_finished_rows_leave(llama):
    policy, shapes = policy_of(llama), []
    policy.chat.end_ids = frozenset()
    embedding = policy.base.scorer.model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape))):
        sample(policy, [Job("a", PROMPTS[1], n, n) for n in (2, 3, 4)])
    assert shapes == [(1, 17), (3, 1), (2, 1), (1, 1)]


def test_generation_config_adds_end_tokens_and_nothing_else(tmp_path):
    model = tiny.save_model(tmp_path)
    ends = list(range(100, 130))
    config = GenerationConfig(do_sample=True, top_k=1, repetition_penalty=5.0, eos_token_id=ends)
    config.save_pretrained(model)
    policy = policy_of(model)
    assert policy.chat.end_ids == {tiny.EOS, tiny.END, *ends}

    replies = sample(policy, [Job("a", PROMPTS[0], 8, seed) for seed in range(3000)])
    for reply in replies:
        assert not policy.chat.end_ids & set(reply.ids[:-1])
        assert reply.truncated == (reply.ids[-1] not in policy.chat.end_ids)
        assert len(reply.ids) == len(reply.logprobs)
    assert {reply.ids[-1] for reply in replies} >= {tiny.EOS, tiny.END, 100, 129}

    policy.save_adapter(tmp_path / "adapter")
    plain = tiny.plain_peft(model, tmp_path / "adapter")
    expected = tiny.plain_distribution(plain, PROMPTS[0], (0,))[0].exp()
    seen = torch.bincount(torch.tensor([r.ids[0] for r in replies]), minlength=len(expected)) / 3000
    assert (seen.cumsum(0) - expected.cumsum(0)).abs().max() < 0.04  # Kolmogorov, p < 0.001


def test_top_p_and_greedy():
    probs = torch.tensor([0.1, 0.5, 0.15, 0.25])
    logits, grid = probs.log().expand(900, 4), [(i + 0.5) / 900 for i in range(900)]
    tokens, logprobs = draw(logits, grid, Sampling(top_p=0.8))
    assert tokens.bincount().tolist() == [0, 500, 150, 250]
    torch.testing.assert_close(logprobs, (probs / 0.9).log()[tokens])
    assert set(draw(logits, grid, Sampling(temperature=0))[0].tolist()) == {1}


@pytest.mark.parametrize("top_p", [1, 0.3, 0.9])
def test_a_large_vocabulary_is_drawn_by_its_running_sum(top_p):
    logits = torch.randn(3001, generator=torch.Generator().manual_seed(0))
    probs = logits.double().softmax(-1)
    ranked = probs.sort(descending=True).values
    probs[probs < ranked[ranked.cumsum(0) - ranked < top_p].min()] = 0
    probs /= probs.sum()
    kept = probs.nonzero()[:, 0]
    middles = (probs.cumsum(0) - probs / 2)[kept].tolist()
    tokens, logprobs = draw(logits.expand(len(kept), -1), middles, Sampling(top_p=top_p))
    assert tokens.tolist() == kept.tolist()
    torch.testing.assert_close(logprobs, probs[kept].log().float())


def test_a_stop_text_ends_the_reply(llama):
    policy, jobs = policy_of(llama), [Job("a", PROMPTS[0], 100, 3)]
    policy.chat.end_ids = frozenset()
    [free] = sample(policy, jobs)
    texts = [policy.chat.decode(free.ids[i : i + 2]) for i in range(len(free.ids) - 2)]
    start, stop = next((i, t) for i, t in enumerate(texts) if t.isascii() and len(t) == 2)
    [stopped] = sample(policy, jobs, stop=(stop,))
    assert (stopped.ids, stopped.truncated) == (free.ids[: start + 2], False)


def test_logits_that_are_not_finite_stop_the_run(llama):
    policy = policy_of(llama)
    next(iter(policy.parameters.values())).data.fill_(torch.nan)
    with pytest.raises(CohortError, match="not finite"):
        sample(policy)
