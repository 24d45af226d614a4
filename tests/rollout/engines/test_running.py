"""Jobs that join a running batch get the replies that they would get alone."""

import asyncio
import random
import weakref

import pytest
import torch

from lightning_cohort import CohortError
from lightning_cohort.core.errors import PromptTooLong
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.objective.packing import Sample
from lightning_cohort.rollout.engines.base import Job, Sampling
from lightning_cohort.rollout.engines.transformers import running
from lightning_cohort.rollout.engines.transformers.step import DecodeStep, Shortcut
from tests import families, tiny
from tests.decoding import RecordedGraph, emulate_cuda_graphs, engine_of, fed_shapes, sample

RNG = random.Random(0)
SETTINGS = [{"temperature": 0}, {}, {"temperature": 0.6, "top_p": 0.8}, {"temperature": 1.4}]
ASKED = [
    (
        Job("ab"[n % 2], tuple(range(10, RNG.choice([13, 80]))), RNG.choice([1, 9, 70]), n),
        RNG.choice(SETTINGS),
    )
    for n in range(12)
]
LONG, SHORT = Job("a", (5, 6, 7), 120, 0), Job("b", (8, 9), 3, 0)


@pytest.fixture(autouse=True)
def turns_of_one_step(monkeypatch):
    monkeypatch.setattr(running, "_TURN_SECONDS", 0)


def serving_engine(cohort, *arguments, **options):
    engine = engine_of(cohort, *arguments, **options)
    engine.start_serving(8)
    return engine


async def after_turns(turns, work):
    for _ in range(turns * running._LOOP_PASSES):
        await asyncio.sleep(0)
    return await work


def assert_as_alone(engine):
    heard = [[] for _ in ASKED]
    found = resolve(
        after_turns(
            2 * n, engine.join(job, Sampling(**own), lambda ids, _, n=n: heard[n].extend(ids))
        )
        for n, (job, own) in enumerate(ASKED)
    )
    for (job, own), reply, ids in zip(ASKED, found, heard, strict=True):
        [alone] = sample(engine, [job], **own)
        assert reply.ids == ids == alone.ids
        assert reply.logprobs == pytest.approx(alone.logprobs, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "qwen3.5", "gemma4", "llama4"])
def test_each_job_has_its_own_settings_and_adapter(tmp_path, family):
    model = families.save(tmp_path, *families.FAMILIES[family])
    assert_as_alone(serving_engine(tiny.load_cohort({"a": model, "b": model}), rows=5, ends=False))


@pytest.mark.slow
def test_in_a_replayed_graph(llama, monkeypatch):
    emulate_cuda_graphs(monkeypatch)
    engine = serving_engine(tiny.load_cohort({"a": llama, "b": llama}), ends=False)
    assert Shortcut.GRAPHS in engine.decoders[0].shortcuts
    before = RecordedGraph.replays
    resolve([engine.join(Job("a", (5,), 9, 0), Sampling(), None)])
    assert RecordedGraph.replays > before
    assert_as_alone(engine)


@pytest.mark.slow
def test_adapters_that_cannot_mix_take_turns_on_one_base(llama, tmp_path):
    dora = tiny.save_adapter(tmp_path, llama, use_dora=True, target_modules=["q_proj"])
    engine = serving_engine(tiny.load_cohort({"a": llama, "b": {"model": llama, "adapter": dora}}))
    assert len(engine.decoders) == 2
    assert_as_alone(engine)


@pytest.fixture
def cohort(llama):
    return tiny.load_cohort({"a": llama, "b": llama})


def with_pages(cohort, pages, monkeypatch):
    monkeypatch.setattr(running, "_USUAL_PROMPT", 0)
    engine = serving_engine(cohort, ends=False)
    engine._limits.cache_bytes = pages * 64 * engine.decoders[0]._shape.token_bytes
    engine.start_serving(8)
    return engine


def test_a_full_cache_delays_jobs_and_refuses_only_one_that_can_never_fit(cohort, monkeypatch):
    engine = with_pages(cohort, 4, monkeypatch)
    with pytest.raises(PromptTooLong, match="193 tokens, and the server's KV cache holds 192"):
        resolve([engine.join(Job("a", (5,) * 150, 43, 0), Sampling(), None)])
    [reply] = resolve([engine.join(Job("a", (5,) * 129, 63, 0), Sampling(), None)])
    assert len(reply.ids) == 63
    assert_as_alone(engine)


@pytest.mark.parametrize("share_prompts", [True, False])
def test_a_short_job_ends_while_a_long_one_runs(llama, share_prompts):
    cohort = tiny.load_cohort({"a": llama, "b": llama}, share_prompts=share_prompts)
    engine, events = serving_engine(cohort, ends=False), []
    long = engine.join(LONG, Sampling(), lambda *_: events.append("long"))
    short = engine.join(SHORT, Sampling(0), lambda *_: events.append("short"))
    with fed_shapes(cohort) as shapes:
        resolve([long, after_turns(5, short)])
    assert events.count("short") == 3 and "short" not in events[15:]
    assert shapes.count((2, 1)) == (2 if share_prompts else 0)


def test_two_bases_share_the_time(llama, tiny_model):
    engine = serving_engine(tiny.load_cohort({"a": llama, "b": tiny_model("gpt2")}), ends=False)
    ended = []
    jobs = [
        engine.join(job, Sampling(), lambda _, is_last, job=job: is_last and ended.append(job))
        for job in (LONG, SHORT)
    ]
    resolve([jobs[0], after_turns(5, jobs[1])])
    assert ended == [SHORT, LONG]


@pytest.mark.parametrize("rows", [1, 2, 8])
def test_a_cancelled_job_gives_up_its_row_or_its_place_in_the_queue(cohort, rows):
    engine = serving_engine(cohort, rows=rows, ends=False)

    async def leave_and_ask():
        left = [asyncio.create_task(engine.join(LONG, Sampling(), None)) for _ in range(3)]
        await after_turns(3, asyncio.sleep(0))
        for task in left:
            task.cancel()
        await asyncio.wait(left)
        with fed_shapes(cohort) as shapes:
            await engine.join(SHORT, Sampling(), None)
        return shapes

    assert resolve([leave_and_ask()]) == [[(1, 2), (1, 1), (1, 1)]]
    cache = engine._running._lanes[0]._batch._scheduler._cache
    assert cache.free_pages == cache.pages


def test_after_running_out_of_memory_the_replies_go_on_in_fewer_rows(cohort, monkeypatch):
    engine, run = serving_engine(cohort, ends=False), DecodeStep.run
    jobs = [Job("a", (5, 6), 20, 0), Job("a", (5, 6), 20, 0), Job("b", (7,), 20, 0)]
    expected = [reply.ids for reply in sample(engine, jobs)]

    def cramped(step, steps):
        drawn = run(step, steps)
        if len(step._cache.rows) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return drawn

    monkeypatch.setattr(DecodeStep, "run", cramped)
    asked = (after_turns(3 * n, engine.join(job, Sampling(), None)) for n, job in enumerate(jobs))
    assert [reply.ids for reply in resolve(asked)] == expected
    monkeypatch.setattr(DecodeStep, "run", run)
    assert_has_all_its_rows(engine, cohort)


@pytest.mark.parametrize("share_prompts", [True, False])
def test_a_prompt_that_always_fails_takes_no_other_job_with_it(llama, share_prompts):
    cohort = tiny.load_cohort({"a": llama, "b": llama}, share_prompts=share_prompts)
    engine = serving_engine(cohort, ends=False)
    jobs = [LONG, Job("a", (9, 8), 4, 1), Job("a", (200,) * 3, 4, 2), Job("a", (7, 7), 4, 3)]
    expected = [reply.ids for reply in sample(engine, jobs, temperature=0)]

    def refuse(_, args, kwargs):
        if (kwargs["input_ids"] == 200).sum() >= 3:
            raise torch.OutOfMemoryError("CUDA out of memory")

    async def outcome(job):
        try:
            return (await engine.join(job, Sampling(0), None)).ids
        except CohortError as error:
            return str(error)

    with cohort.bases[0].scorer.model.register_forward_pre_hook(refuse, with_kwargs=True):
        found = resolve(after_turns(0 if job is LONG else 3, outcome(job)) for job in jobs)
    assert "Ran out of memory" in found.pop(2) and found == expected[:2] + expected[3:]
    assert_has_all_its_rows(engine, cohort)


def test_a_prefill_that_fails_once_costs_no_reply_and_no_rows(cohort):
    engine, failures = serving_engine(cohort, ends=False), [torch.OutOfMemoryError("out of memory")]

    def refuse_once(_, args, kwargs):
        if kwargs["input_ids"].shape == (1, 4) and failures:
            raise failures.pop()

    running_already = [engine.join(Job("a", (5,), 60, n), Sampling(), None) for n in range(4)]
    late = [after_turns(3, engine.join(Job("b", (n, n), 60, 0), Sampling(), None)) for n in (8, 9)]
    model = cohort.bases[0].scorer.model
    with model.register_forward_pre_hook(refuse_once, with_kwargs=True), fed_shapes(cohort) as fed:
        replies = resolve(running_already + late)
    assert not failures and {len(reply.ids) for reply in replies} == {60}
    assert fed.count((6, 1)) > 40


def assert_has_all_its_rows(engine, cohort):
    with fed_shapes(cohort) as shapes:
        resolve(engine.join(Job("a", (5,), 3, n), Sampling(), None) for n in range(9))
    assert shapes[-1] == (9, 1)


def test_steady_arrivals_do_not_stall_a_running_reply(cohort):
    engine, events = serving_engine(cohort, ends=False), []

    async def keep_asking():
        asked = (
            after_turns(n, engine.join(Job("b", (8,), 1, 0), Sampling(), None)) for n in range(30)
        )
        await asyncio.gather(*asked)
        events.append("over")

    resolve([engine.join(LONG, Sampling(), lambda *_: events.append("token")), keep_asking()])
    assert events.index("over") > 10


def test_a_burst_of_prompts_is_read_over_several_turns(cohort):
    engine = serving_engine(cohort, ends=False)
    with fed_shapes(cohort) as shapes:
        resolve(engine.join(Job("a", (n,) * 200, 3, n), Sampling(), None) for n in range(5, 9))
    assert shapes[:3] == [(1, 400), (2, 1), (1, 400)]


def test_the_model_can_be_run_between_turns_after_sleep(cohort):
    engine, scorer = serving_engine(cohort, ends=False), cohort.bases[0].scorer

    def score():
        engine.sleep()
        with torch.no_grad(), cohort.bases[0].using(cohort.policies["b"].adapter):
            return scorer.score([Sample((5, 6), (7, 8))], 1.0)[0].tolist()

    async def score_meanwhile():
        return score()

    expected = score()
    reply, found = resolve([engine.join(LONG, Sampling(), None), after_turns(4, score_meanwhile())])
    assert found == expected and reply.ids == sample(engine, [LONG])[0].ids


def test_a_failed_batchs_cache_is_freed_before_another_is_made(cohort, monkeypatch):
    engine = serving_engine(cohort, ends=False)
    cache = weakref.ref(engine._running._lanes[0]._batch._scheduler._cache)

    def fail(*_):
        raise CohortError("no good")

    monkeypatch.setattr(DecodeStep, "run", fail)
    with pytest.raises(CohortError, match="no good") as caught:
        resolve([engine.join(LONG, Sampling(), None)])
    assert caught.value and cache() is None
