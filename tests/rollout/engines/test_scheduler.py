"""Continuous batching on every family, against plain PEFT on one unpadded sequence at a time."""

import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_cohort.policies.fast import mixing, onednn
from lightning_cohort.rollout.engines.base import Job
from lightning_cohort.rollout.engines.transformers import scheduler
from lightning_cohort.rollout.engines.transformers.step import Shortcut
from tests import families, tiny
from tests.decoding import assert_logprobs_are_plain, engine_of, fed_shapes, sample

RNG = random.Random(0)
PROMPTS = [tuple(RNG.randrange(3, 250) for _ in range(n)) for n in (1, 7, 32, 45)]
# Replies that end within a page and past one, and within a sliding window and past it
JOBS = [
    Job(policy, prompt, length, RNG.randrange(2**30))
    for policy, prompts in (("a", PROMPTS), ("b", PROMPTS[2:]))
    for prompt in prompts
    for length in (1, 5, 43)
]
OWN_CACHE = {"llama4", "minimax"}


def two_adapters(model, folder, **options):
    cohort = tiny.load_cohort({"a": model, "b": {"model": model, "lora": {"rank": 4}}}, **options)
    plain = {}
    for name, policy in cohort.policies.items():
        policy.save_adapter(folder / name)
        plain[name] = families.plain_peft(families.as_published(model), folder / name)
    return cohort, plain


@pytest.fixture
def evictions(monkeypatch):
    found, grow = [], scheduler.Scheduler._grow

    def counting(self, steps):
        waiting = len(self._waiting)
        grow(self, steps)
        found.extend(list(self._waiting)[waiting:])

    monkeypatch.setattr(scheduler.Scheduler, "_grow", counting)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("family", families.FAMILIES)
def test_refilled_and_evicted_rows_give_plain_pefts_logprobs(tmp_path, family, evictions):
    model = families.save(tmp_path / "model", *families.FAMILIES[family])
    cohort, plain = two_adapters(model, tmp_path)
    engine = engine_of(cohort, rows=5, ends=False)
    [decoder] = engine.decoders
    assert decoder.shortcuts == (set() if family in OWN_CACHE else {Shortcut.PAGED})
    if shape := decoder._shape:  # Room for five rows' states, and for too few pages
        engine._limits.cache_bytes = max(10 * shape.row_bytes, 7 * 32 * shape.token_bytes)
        shape.token_bytes = (engine._limits.cache_bytes - 5 * shape.row_bytes) // (7 * 32)
    assert_logprobs_are_plain(plain, JOBS, sample(engine, JOBS, temperature=1.3), 1.3)
    assert evictions or family in OWN_CACHE


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "qwen3.5", "gemma4"])
def test_a_greedy_reply_does_not_depend_on_the_batch(tmp_path, family):
    model = families.save(tmp_path / "model", *families.FAMILIES[family])
    engine = engine_of(tiny.load_cohort({"a": model, "b": model}), rows=7)
    jobs = JOBS[2::3]
    alone = [sample(engine, [job], temperature=0)[0].ids for job in jobs]
    assert [reply.ids for reply in sample(engine, JOBS, temperature=0)[2::3]] == alone
    assert alone[-1] != alone[3]  # The same prompt, and the other adapter


@pytest.fixture(scope="module")
def shared_engine(llama):
    return engine_of(tiny.load_cohort({"a": llama, "b": llama}), ends=False)


@pytest.mark.slow
@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(JOBS), min_size=1, max_size=12), st.integers(1, 9), st.integers(1, 12)
)
def test_no_limit_or_order_changes_a_reply(shared_engine, jobs, rows, pages):
    limits = shared_engine._limits
    limits.decode_rows, limits.cache_bytes = 256, 2**30
    expected = [reply.ids for reply in sample(shared_engine, jobs[::-1])][::-1]
    limits.decode_rows = rows
    limits.cache_bytes = pages * 32 * shared_engine.decoders[0]._shape.token_bytes
    assert [reply.ids for reply in sample(shared_engine, jobs)] == expected


def test_a_prompt_is_fed_once_and_a_finished_row_is_refilled(llama):
    cohort = tiny.load_cohort({"a": llama})
    engine = engine_of(cohort, rows=2, ends=False)
    with fed_shapes(cohort) as shapes:
        sample(engine, [Job("a", PROMPTS[1], n, n) for n in (25, 3, 9)])
    assert shapes == [(1, 7)] + 16 * [(2, 1)] + 8 * [(1, 1)]


def test_two_adapters_decode_in_one_batch(llama):
    cohort = tiny.load_cohort({"a": llama, "b": llama})
    engine = engine_of(cohort, ends=False)
    with fed_shapes(cohort) as shapes:
        sample(engine, [Job(name, PROMPTS[1], 32, n) for name in "ab" for n in range(3)])
    assert shapes == 2 * [(1, 7)] + 31 * [(6, 1)]


def test_a_hybrid_decodes_prompts_of_all_lengths_together(tmp_path):
    cohort = tiny.load_cohort({"a": families.save(tmp_path, *families.FAMILIES["qwen3.5"])})
    engine = engine_of(cohort, ends=False)
    with fed_shapes(cohort) as shapes:
        sample(engine, [Job("a", PROMPTS[3][:n], 32, s) for n in range(5, 17) for s in range(2)])
    assert shapes == [(1, n) for n in range(5, 17)] + 31 * [(24, 1)]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("family", ["llama", "qwen3.5", "gemma4"])
def test_the_cache_keeps_to_its_budget_in_the_compute_dtype(tmp_path, monkeypatch, family, dtype):
    cohort = tiny.load_cohort({"a": families.save(tmp_path, *families.FAMILIES[family])}, dtype)
    engine, caches, run = engine_of(cohort, 150_000, ends=False), [], scheduler.Scheduler.run
    monkeypatch.setattr(scheduler.Scheduler, "run", lambda s: (caches.append(s._cache), run(s)))
    sample(engine, [Job("a", PROMPTS[1], 40, n) for n in range(60)])
    [cache] = caches
    pages = {id(tensor): tensor for layer in cache.layers for tensor in layer}.values()
    assert {tensor.dtype for tensor in pages} == {dtype}
    assert len(pages) == {"llama": 4, "qwen3.5": 2, "gemma4": 4}[family]
    # The page for rows of padding is extra.
    held = sum(tensor[1:].nbytes for tensor in pages) + sum(state.nbytes for state in cache.states)
    assert 120_000 < held <= 150_000


def test_a_reply_stops_at_the_end_of_the_models_context(tiny_model):
    """GPT-2 has no position past its last, which a row that waits for the others must not reach."""
    engine = engine_of(tiny.load_cohort({"a": tiny_model("gpt2")}), ends=False)
    replies = sample(engine, [Job("a", (5,) * 254, 2, 0), Job("a", (5,), 20, 0)])
    assert [len(reply.ids) for reply in replies] == [2, 20]


@pytest.mark.slow
@pytest.mark.parametrize("option", ["use_dora", "lora_bias", "rank_pattern", "layers_to_transform"])
def test_other_kinds_of_adapter_beside_plain_ones(llama, tmp_path, option):
    value = {"rank_pattern": {"q_proj": 2}, "layers_to_transform": [1]}.get(option, True)
    changes = {option: value, "target_modules": ["q_proj", "up_proj"]}
    start = tiny.save_adapter(tmp_path / "b", llama, **changes)
    cohort = tiny.load_cohort({"a": llama, "b": {"model": llama, "adapter": start}})
    cohort.policies["a"].save_adapter(tmp_path / "a")
    engine = engine_of(cohort)
    assert [d.shortcuts for d in engine.decoders] == [{Shortcut.PAGED}] * (
        2 if value is True else 1
    )
    plain = {name: tiny.plain_peft(llama, tmp_path / name) for name in "ab"}
    assert_logprobs_are_plain(plain, JOBS, sample(engine, JOBS))


@pytest.mark.parametrize("prefers", [False, torch.backends.mkldnn.is_available()])
def test_a_long_rollout_merges_its_adapter_into_a_copy(llama, tmp_path, monkeypatch, prefers):
    monkeypatch.setattr(onednn, "_prefers_onednn", lambda: prefers)
    monkeypatch.setattr(onednn, "_ONEDNN_FROM", 0)
    cohort, plain = two_adapters(llama, tmp_path)
    engine, merged, merge = engine_of(cohort, rows=2, ends=False), [], mixing.JoinedLayers.merge
    monkeypatch.setattr(mixing.JoinedLayers, "merge", lambda layer: merged.append(merge(layer)))
    for names in ("aaa", "ba"):  # The third reply's prompt comes after the merge.
        jobs = [Job(name, PROMPTS[n], 70, n) for n, name in enumerate(names)]
        assert_logprobs_are_plain(plain, jobs, sample(engine, jobs))
        assert len(merged) == 8
