import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from lightning_cohort import CohortError
from lightning_cohort.core.progress import Progress
from lightning_cohort.objective.packing import Sample
from lightning_cohort.rollout.engines.base import Job, Sampling
from lightning_cohort.rollout.engines.transformers import prefill
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.rollout.engines.transformers.plain import decode_batches
from lightning_cohort.rollout.engines.transformers.reply import Reply
from lightning_cohort.rollout.engines.transformers.step import Shortcut
from lightning_cohort.rollout.limits import MemoryLimits
from tests import decoding, tiny

PROMPTS = [tuple(range(10, 13)), tuple(range(30, 47)), tuple(range(50, 67)), (70,)]
JOBS = [Job("a", p, n, 100 * i + n) for i, p in enumerate(PROMPTS) for n in (1, 5, 14)]


def policy_of(model, **options):
    return tiny.load_cohort({"a": {"model": model}}, **options).policies["a"]


def engine_of(policy, gb=1.0):
    return TransformersEngine({"a": policy}, MemoryLimits(int(gb * 2**30)))


def sample(policy, jobs=JOBS, gb=1.0, **options):
    return decoding.sample(engine_of(policy, gb), jobs, **options)


@pytest.mark.parametrize("share", [True, False])
@pytest.mark.parametrize("kind", tiny.CONFIGS)
def test_logprobs_are_plain_pefts(tiny_model, tmp_path, monkeypatch, kind, share):
    monkeypatch.setattr(prefill, "PREFILL_TOKENS", 20)
    policy = policy_of(tiny_model(kind), share_prompts=share)
    assert (engine_of(policy).decoders[0].shortcuts == {Shortcut.PAGED}) == (
        share and kind != "bloom"
    )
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
    assert engine_of(policy).decoders[0].shortcuts == {Shortcut.PAGED}
    gaps = []
    for job, reply in zip(JOBS, sample(policy), strict=True):
        [scored] = policy.measure([Sample(job.prompt, tuple(reply.ids))], 1.0, 99).values()
        gaps += (scored["logprobs"] - torch.tensor(reply.logprobs)).abs().tolist()
    assert sum(gaps) / len(gaps) < 0.03


def test_replies_do_not_depend_on_the_budget_order_or_sharing(llama):
    def ids(*args, **options):
        return [reply.ids for reply in sample(*args, **options)]

    policy = policy_of(llama)
    expected = ids(policy)
    assert ids(policy, gb=1e-5) == expected
    assert ids(policy, JOBS[::-1])[::-1] == expected
    assert ids(policy_of(llama, share_prompts=False)) == expected


def test_plain_batches_keep_to_the_budget(llama):
    policy = policy_of(llama)
    replies = [Reply(job, policy, Sampling(), Progress()) for job in JOBS]
    found = [[reply.job for reply in batch] for batch in decode_batches(replies, 3, 70, pad=True)]
    assert sorted((job for batch in found for job in batch), key=JOBS.index) == JOBS
    for batch in found:
        longest = max(len(j.prompt) for j in batch) + max(j.max_new_tokens for j in batch)
        assert len(batch) <= min(3, 70 // longest)
    assert 1 < len(found) < len(JOBS)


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
