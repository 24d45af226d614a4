import asyncio
import threading
import time

import pytest

from lightning_cohort import Problem, predict
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.methods import GRPO, TTRL, Agon, CoRL
from lightning_cohort.rollout.engines.base import Completion
from lightning_cohort.serving.loading import loaded
from lightning_cohort.serving.protocol import Refusal
from lightning_cohort.tasks import TextTask
from tests import own, tiny
from tests.answering import answer, request
from tests.api_server import api_server

LONGER = {"model.rollout.max_new_tokens": "40"}


@pytest.fixture(scope="module")
def duel(llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("duel")
    tiny.fit(folder, dict.fromkeys("ab", llama), method=tiny.short_agon(), task=tiny.FirstByte())
    with loaded(str(folder), LONGER) as answerer:
        yield folder, answerer


def test_a_cascade_answers_as_in_predict_and_streams_its_last_stage(duel):
    folder, answerer = duel
    for row in predict(folder, [f"Why {n}?" for n in range(3)], team="a+b", overrides=LONGER):
        reply, heard = answer(answerer, "a+b", row["question"])
        assert (reply.text, reply.details["draft"]) == (row["reply"], row["draft"])
        assert heard[-1] == reply.text and all(map(reply.text.startswith, heard))
    alone, drafted = answer(answerer, "a", row["question"])
    assert drafted[-1] == row["draft"] != row["reply"] and len(set(heard)) > 2 < len(set(drafted))
    assert reply.completion_tokens > alone.completion_tokens
    assert reply.prompt_tokens > 2 * alone.prompt_tokens


def test_stop_ends_the_last_stage_and_not_the_draft(duel):
    _, answerer = duel
    whole, _ = answer(answerer, "a+b")
    stops = [next(filter(str.isalnum, x[:12])) for x in (whole.text, whole.details["draft"])]
    cut, heard = answer(answerer, "a+b", stop=stops)
    assert cut.details["draft"] == whole.details["draft"]
    assert whole.text.startswith(cut.text) and cut.text == heard[-1] and cut.text[-1] in stops
    assert cut.completion_tokens < whole.completion_tokens - 20


def test_a_vote_is_not_streamed(duel):
    reply, heard = answer(duel[1], "a+b", samples=3, seed=0)
    assert reply.details["votes"] and not heard


class ThenRedrafts(Agon):
    def answer(self, problems, generate, teams, samples):
        episodes = super().answer(problems, generate, teams, samples)
        for episode in episodes:
            episode.finals = {team: [x.parent] for team, [x] in episode.finals.items()}
        return episodes


class Misleads(ThenRedrafts):
    final_role = Agon.final_role


def test_a_reply_is_streamed_only_if_the_class_that_answers_says_it_is_final(duel, monkeypatch):
    _, answerer = duel
    monkeypatch.setattr(answerer.collector.method, "__class__", ThenRedrafts)
    reply, heard = answer(answerer, "a+b")
    assert reply.text and not heard
    monkeypatch.setattr(answerer.collector.method, "__class__", Misleads)
    with pytest.raises(Refusal, match="final_role names a reply that is not final"):
        answer(answerer, "a+b")


def test_columns_come_from_the_request_and_no_answer_is_said(llama, tmp_path, monkeypatch):
    policies = {name: {"model": llama, "answer_prefix": "{sum} ="} for name in "ab"}
    data = {"train": [Problem("Q", fields={"sum": "1"})] * 2}
    tiny.fit(tmp_path, policies, method=TTRL(2), task=tiny.FirstByte(), data=data, steps=1)
    monkeypatch.setattr(tiny.FirstByte, "read", lambda *_: None)
    with loaded(str(tmp_path), {}) as answerer:
        given = request("ensemble", fields={"sum": "2 + 2"}, seed=3)
        first, second = resolve(map(answerer.answer, [given, given]))
        alone, heard = answer(answerer, "a", fields={"sum": "2 + 2"})
        assert not answer(answerer, "ensemble", fields={"sum": "1"}, samples=1)[1]
        with pytest.raises(Refusal) as lacking:
            answer(answerer, "a", fields={"sum": None})
        with pytest.raises(Refusal) as long:
            answer(answerer, "a", "x" * 5000, fields={"sum": "1"})
    assert long.value.code == "context_length_exceeded"
    assert lacking.value.status == 400 and '"fields": {"sum": ...}' in lacking.value.message
    assert first.text.startswith("2 + 2 =") and first == second
    assert first.details == {"answered": False, "answer": None, "votes": {}}
    assert heard[0].startswith("2 + 2 =") and heard[-1] == alone.text


class Meeting:
    barrier = None


async def multiply(a: int, b: int) -> int:
    """Multiply, once another request has called too.

    Args:
        a: One factor.
        b: The other.
    """
    await Meeting.barrier.wait()
    return a * b


@pytest.mark.slow
def test_requests_wait_for_their_tools_together_and_sampling_uses_up_no_time_limit(
    tmp_path, monkeypatch
):
    task = TextTask(tools=[multiply], tool_timeout=0.5, max_tool_calling_iterations=1)
    method = GRPO(2, reward_funcs=[own.high_first])
    monkeypatch.setattr(Meeting, "barrier", asyncio.Barrier(1))
    tiny.fit(tmp_path, {"a": own.save_caller(tmp_path / "m")}, method=method, task=task, steps=1)
    monkeypatch.setattr(Meeting, "barrier", asyncio.Barrier(2))
    with loaded(str(tmp_path), {"model.rollout.max_new_tokens": "300"}) as answerer:
        sampler = answerer.collector.sampler
        encode = sampler.cohort.policies["a"].chat.encode_reply

        async def scripted(job, sampling, _):
            assert not sampling.stop  # It could cut the call in two.
            ids = encode("Done" if job.max_new_tokens < 300 else own.CALL)
            return Completion(list(ids), [0.0] * len(ids))

        def slow_prompt(problem):
            time.sleep(0.6 if problem.question == "slow" else 0)
            return problem.question

        async def later(question):
            await asyncio.sleep(0.05)
            return await answerer.answer(request("a", question))

        monkeypatch.setattr(sampler.engine, "join", scripted)
        monkeypatch.setattr(answerer.collector.task, "prompt", slow_prompt)
        replies = resolve([answerer.answer(request("a", stop="}")), later("slow")])
    assert [x.details["tool_messages"][-1]["content"] for x in replies] == ["42", "42"]


@pytest.mark.slow
def test_a_request_that_waits_for_a_served_peer_holds_up_no_other(llama, tmp_path):
    other_is_done = threading.Event()

    def peer(body):
        is_held = "Wait" in body["messages"][-1]["content"]
        return "late" if is_held and not other_is_done.wait(20) else "in time"

    with api_server(peer) as (url, _):
        policies = {"a": llama, "peer": {"model": "m", "api": url}}
        tiny.fit(tmp_path, policies, method=CoRL(2), task=tiny.FirstByte(), steps=1)
        with loaded(str(tmp_path), {}) as answerer:

            async def other():
                await answerer.answer(request("a"))
                other_is_done.set()

            held, _ = resolve([answerer.answer(request("peer", "Wait")), other()])
    assert held.text == "in time"
