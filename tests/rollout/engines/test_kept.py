"""Tool turns that continue from their KV cache, against plain PEFT on the whole sequence."""

import random
import weakref
from dataclasses import replace

import pytest
import torch

from lightning_cohort import Problem, Request
from lightning_cohort.core import ranks
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.records import ToolCall
from lightning_cohort.rollout.engines.base import Job
from lightning_cohort.rollout.engines.transformers import prefill, scheduler
from lightning_cohort.rollout.engines.transformers.cache import PagedCache
from lightning_cohort.rollout.engines.transformers.reply import Reply
from lightning_cohort.rollout.sampler import Sampler, SamplingContext
from lightning_cohort.rollout.settings import RolloutSettings
from lightning_cohort.tasks import MathTask
from tests import families, own, tiny, tiny_vision
from tests.decoding import assert_logprobs_are_plain, engine_of, fed_shapes, sample
from tests.rollout.engines.test_scheduler import PROMPTS, two_adapters

RESULT = (30, 31, 32, 33, 34)
JOBS = [
    Job(policy, prompt, 24, random.Random(f"{policy}{prompt}{n}").getrandbits(30), True)
    for policy in "ab"
    for prompt in (PROMPTS[1], PROMPTS[3])
    for n in range(3)
]


def with_many_ends(cohort):
    for policy in cohort.policies.values():
        policy.chat.end_ids = frozenset(range(3, 250, 9))
    return cohort


def after_results(jobs, replies):
    """The next jobs. A reply that reached its limit has no room to go on."""
    return [
        replace(job, prompt=(*job.prompt, *reply.ids, *RESULT), seed=job.seed + 1)
        for job, reply in zip(jobs, replies, strict=True)
        if len(reply.ids) < job.max_new_tokens
    ]


def prefilled(shapes):
    return sum(length for _, length in shapes if length > 1)


def play(cohort, engine, plain, jobs=JOBS, rounds=3):
    """Check each round's log-probs. Yields its jobs, and the shapes of its forward calls."""
    for _ in range(rounds):
        with fed_shapes(cohort) as shapes:
            replies = sample(engine, jobs)
        assert_logprobs_are_plain(plain, jobs, replies)
        yield jobs, shapes
        jobs = after_results(jobs, replies)
        engine.keep_for(jobs)


def whole_prompts(jobs):
    return sum(len(prompt) for _, prompt in {(job.policy, job.prompt) for job in jobs})


def held_tensors(engine):
    chunks = [chunk for children in engine.kept._children.values() for chunk in children]
    return list({id(t): t for chunk in chunks for layer in chunk.layers for t in layer}.values())


@pytest.fixture(scope="module")
def loaded(llama, tmp_path_factory):
    cohort, plain = two_adapters(llama, tmp_path_factory.mktemp("adapters"))
    return with_many_ends(cohort), plain


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "mistral", "gemma4", "gpt-oss", "deepseek-v3"])
def test_only_the_last_token_and_the_result_are_fed(tmp_path, family):
    model = families.save(tmp_path / "model", *families.FAMILIES[family])
    cohort, plain = two_adapters(model, tmp_path)
    engine = engine_of(with_many_ends(cohort), rows=5)
    first, *later = play(cohort, engine, plain)
    assert prefilled(first[1]) == whole_prompts(JOBS)
    for jobs, shapes in later:
        assert len(jobs) > 5
        assert prefilled(shapes) == len({(j.policy, j.prompt) for j in jobs}) * (1 + len(RESULT))
    assert engine.kept.nbytes == sum(t.untyped_storage().nbytes() for t in held_tensors(engine))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["lfm2", "llama4"])
def test_hybrids_and_models_with_their_own_cache_compute_again(tmp_path, family):
    model = families.save(tmp_path / "model", *families.FAMILIES[family])
    cohort, plain = two_adapters(model, tmp_path)
    engine = engine_of(with_many_ends(cohort))
    for jobs, shapes in play(cohort, engine, plain, JOBS[:4], rounds=2):
        assert sum(rows * length for rows, length in shapes) > whole_prompts(jobs)
        assert engine.kept.nbytes == 0


def test_a_groups_prompt_is_kept_once_and_its_results_are_fed_in_one_pass(loaded):
    cohort, _ = loaded
    engine, jobs = engine_of(cohort), JOBS[3:6]
    replies = sample(engine, jobs)
    tokens = len(PROMPTS[3]) + sum(len(reply.ids) - 1 for reply in replies if not reply.truncated)
    assert engine.kept.nbytes == tokens * engine.decoders[0]._shape.token_bytes
    jobs = after_results(jobs, replies)
    with fed_shapes(cohort) as shapes:
        sample(engine, jobs)
    assert len(jobs) > 1
    assert shapes[0] == (1, len(jobs) * (1 + len(RESULT)))


def test_long_results_and_new_prompts_beside_continued_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(prefill, "PREFILL_TOKENS", 700)
    model = tiny.save_model(tmp_path / "model", max_position_embeddings=1024)
    cohort, plain = two_adapters(model, tmp_path)
    engine = engine_of(with_many_ends(cohort))
    first, *others = after_results(JOBS[:6], sample(engine, JOBS[:6]))
    long = [replace(job, prompt=job.prompt + RESULT * 110) for job in (first, others[-1])]
    jobs = [*long, Job("a", PROMPTS[2], 5, 0, True), *others]
    assert_logprobs_are_plain(plain, jobs, sample(engine, jobs))


def test_a_reply_that_ends_at_its_limit_keeps_no_overwritten_key(loaded):
    cohort, plain = loaded
    engine = engine_of(cohort)
    ends = [
        len(reply.ids) for reply in sample(engine, [replace(j, may_continue=False) for j in JOBS])
    ]
    short = [replace(job, max_new_tokens=end) for job, end in zip(JOBS, ends, strict=True)]
    jobs = after_results([replace(job, max_new_tokens=25) for job in JOBS], sample(engine, short))
    assert_logprobs_are_plain(plain, jobs, sample(engine, jobs))


@pytest.mark.slow
@pytest.mark.parametrize("pages", [8, 20])
def test_what_is_kept_and_the_pages_share_one_budget(loaded, monkeypatch, pages):
    cohort, plain = loaded
    engine, held, run = engine_of(cohort), [], scheduler.Scheduler.run
    engine._limits.cache_bytes = budget = pages * 32 * engine.decoders[0]._shape.token_bytes

    def measured(self):
        run(self)
        pool = sum(tensor[1:].nbytes for layer in self._cache.layers for tensor in layer)
        held.append(pool + sum(tensor.nbytes for tensor in held_tensors(engine)))

    monkeypatch.setattr(scheduler.Scheduler, "run", measured)
    _, (jobs, shapes) = play(cohort, engine, plain, rounds=2)
    assert len(jobs) * (1 + len(RESULT)) < prefilled(shapes) < whole_prompts(jobs)
    assert budget / 2 < max(held) <= budget


@pytest.mark.slow
def test_an_evicted_row_starts_from_what_is_kept_and_is_kept_in_turn(loaded, monkeypatch):
    cohort, plain = loaded
    engine, evicted, grow = engine_of(cohort), [], scheduler.Scheduler._grow

    def ending_at_45_tokens(reply, token, logprob, add=Reply.add):
        reply.end_ids = {token} if len(reply.completion.ids) == 44 else set()
        add(reply, token, logprob)

    def evicting(self, steps):
        waiting = len(self._waiting)
        grow(self, steps)
        evicted.extend(list(self._waiting)[waiting:])

    monkeypatch.setattr(scheduler, "_cache_for", lambda _, shape, *__: PagedCache(shape, 6, 9, 32))
    monkeypatch.setattr(scheduler.Scheduler, "_grow", evicting)
    monkeypatch.setattr(Reply, "add", ending_at_45_tokens)
    jobs = [Job("a", PROMPTS[1], 70, seed, True) for seed in range(6)]
    for current, _ in play(cohort, engine, plain, jobs, rounds=2):
        assert any(row.prompt.kept for row in evicted)
        evicted.clear()
        tokens = len(PROMPTS[1]) + sum(len(j.prompt) - len(PROMPTS[1]) + 44 for j in current)
        assert engine.kept.nbytes == tokens * engine.decoders[0]._shape.token_bytes


def test_nothing_crosses_adapters_or_outlives_a_change_of_them(llama, tmp_path):
    cohort, plain = two_adapters(llama, tmp_path)
    engine = engine_of(with_many_ends(cohort))
    jobs = after_results(JOBS[:6], sample(engine, JOBS[:6]))
    others = [replace(job, policy="b") for job in jobs]
    assert_logprobs_are_plain(plain, others, sample(engine, others))
    for parameter in cohort.policies["a"].parameters.values():
        parameter.data *= 2
    cohort.policies["a"].save_adapter(tmp_path / "changed")
    engine.sync()
    changed = {"a": tiny.plain_peft(llama, tmp_path / "changed")}
    assert_logprobs_are_plain(changed, jobs, sample(engine, jobs))


def test_without_tools_nothing_is_kept_or_reserved(loaded, monkeypatch):
    engine, budgets = engine_of(loaded[0]), []
    [decoder], decode = engine.decoders, engine.decoders[0].decode
    monkeypatch.setattr(
        decoder, "decode", lambda *a: (budgets.append(a[2].cache_bytes), decode(*a))
    )
    sample(engine, [replace(job, may_continue=False) for job in JOBS])
    assert (engine.kept.nbytes, budgets) == (0, [2**30])


@pytest.mark.slow
def test_an_image_prompt_is_not_kept(tmp_path):
    cohort = with_many_ends(tiny.load_cohort({"a": tiny_vision.save_model(tmp_path, "qwen2_5_vl")}))
    chat, problem, engine = cohort.policies["a"].chat, tiny_vision.problems()[0], engine_of(cohort)
    prompt = chat.encode_prompt(chat.render(problem.question, problem))
    replies = sample(engine, [Job("a", prompt, 40, seed, True) for seed in range(3)])
    assert not all(reply.truncated for reply in replies)
    assert engine.kept.nbytes == 0


class ToolLoop:
    """A Sampler whose policy calls a tool in each message, until the limit of three rounds."""

    def __init__(self, folder):
        model = own.save_caller(folder / "model")
        self.cohort = tiny.load_cohort({"a": model})
        policy = self.cohort.policies["a"]
        policy.save_adapter(folder / "a")
        policy.chat.tool_calls = lambda *_: ("", [ToolCall("multiply", {"a": 6, "b": 7})])
        self.plain = tiny.plain_peft(model, folder / "a")
        self.sampler = Sampler(self.cohort, RolloutSettings(max_new_tokens=300))
        self.task = MathTask(instruction="", tools=[own.multiply], max_tool_calling_iterations=3)

    def generate(self):
        requests = [Request("a", Problem(question), n=3) for question in ("One?", "And two?")]
        groups = self.sampler.generate(requests, SamplingContext(0, task=self.task))
        turns = [turn for group in groups for turn in group]
        for turn in turns:
            with torch.no_grad():
                expected = tiny.plain_logprobs(self.plain, turn.prompt_ids, turn.token_ids)
            assert turn.tool_calls == 3
            expected = (expected * torch.tensor(turn.tool_mask)).tolist()
            assert turn.logprobs == pytest.approx(expected, abs=2e-4)
        return turns


@pytest.fixture
def loop(tmp_path):
    loop = ToolLoop(tmp_path)
    with loop.sampler.running(Hardware(torch.device("cpu"), torch.float32)):
        yield loop


def test_generate_feeds_each_token_once_and_frees_all_at_its_end(loop, monkeypatch):
    engine, tensors, sample_jobs = loop.sampler.engine, [], loop.sampler.engine.sample

    def watched(*args):
        completions = sample_jobs(*args)
        tensors.extend(map(weakref.ref, held_tensors(engine)))
        return completions

    monkeypatch.setattr(engine, "sample", watched)
    with fed_shapes(loop.cohort) as shapes:
        turns = loop.generate()
    prompts = sum(map(len, {turn.prompt_ids for turn in turns}))
    # Each result is fed with the last token of the message before it.
    assert prefilled(shapes) == prompts + sum(turn.tool_mask.count(False) + 3 for turn in turns)
    assert tensors
    assert not any(tensor() is not None for tensor in tensors)


def test_running_out_of_memory_frees_what_is_kept_and_changes_no_reply(loop, monkeypatch):
    expected, held = loop.generate(), []
    engine, prefill_after = loop.sampler.engine, prefill.prefill_after

    def exhausted(*args):
        monkeypatch.setattr(prefill, "prefill_after", prefill_after)
        torch.empty(1 << 50)

    monkeypatch.setattr(prefill, "prefill_after", exhausted)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: held.append(engine.kept.nbytes))
    assert [turn.token_ids for turn in loop.generate()] == [turn.token_ids for turn in expected]
    assert held == [0]


def test_an_interrupted_tool_round_leaves_nothing(loop, monkeypatch):
    def interrupt(*_):
        assert loop.sampler.engine.kept.nbytes
        raise KeyboardInterrupt

    monkeypatch.setattr(loop.sampler, "_run_tools", interrupt)
    with pytest.raises(KeyboardInterrupt):
        loop.generate()
    assert loop.sampler.engine.kept.nbytes == 0


def test_the_ranks_divide_a_reply_once_so_that_it_stays_with_its_cache(loop, monkeypatch):
    divided = []
    monkeypatch.setattr(ranks, "share", lambda items, _: divided.extend(items) or list(items))
    loop.generate()
    assert [len(item) for item in divided if isinstance(item, list)] == [3, 3]
