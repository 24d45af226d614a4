import json
import re
import threading
import time

import pytest

from lightning_cohort import CohortError, CohortModule, Problem, predict
from lightning_cohort.cli import main
from lightning_cohort.methods import RENT, Agon, CoRL
from lightning_cohort.tasks import MathTask
from tests import own, tiny
from tests.api_server import api_server, ask

KEY = "sk-made-up-for-this-test"


def test_a_served_peer_votes_and_its_key_is_stored_nowhere(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    with api_server(lambda body: "1") as (url, seen):
        policies = {"big": {"model": "some-name", "api": url, "api_key_env": "MY_KEY"}, "a": llama}
        options = {"method": CoRL(4), "task": tiny.FirstByte(), "data": {"val": tiny.problems(2)}}
        module, run = tiny.fit(tmp_path, policies, **options)
        assert predict(tmp_path, ["Q"], team="big")[0]["reply"] == "1"
    turns = [turn for episode in run.batches[0].episodes for turn in episode.by("a")]
    assert [turn.reward for turn in turns] == [float(turn.answer == "1") for turn in turns]
    assert len(module.cohort.bases) == 1
    assert run.metric("train/a/grad_norm")[0] > 0
    assert {(body["model"], body["key"]) for body in seen} == {("some-name", f"Bearer {KEY}")}
    assert not any(KEY.encode() in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    main(["export", str(tmp_path), f"--output={tmp_path / 'only'}"])
    main(["report", str(tmp_path)])
    main(["plan", f"--config={tmp_path / 'config.yaml'}"])


def test_a_served_peer_drafts_in_agon(llama, tmp_path):
    method = Agon(2, rotate_roles=False, challenge_prompt="{summary}|{problem}")
    with api_server(lambda body: "Add them up. \\boxed{5}") as (url, _):
        policies = {"big": {"model": "x", "api": url}, "a": llama}
        _, run = tiny.fit(tmp_path, policies, method=method, task=MathTask(instruction=""), steps=1)
    challenge = run.batches[0].episodes[0].by("a")[0]
    assert challenge.parent.answer == "5"
    assert "Add them up. [withheld]|" in challenge.prompt


def test_a_failed_server_stops_the_run_in_words_and_it_resumes_elsewhere(llama, tmp_path):
    def fit(folder, url):
        policies = {"a": llama, "big": {"model": "x", "api": url, "api_retries": 1}}
        options = {"method": CoRL(4), "task": tiny.FirstByte(), "ckpt_path": "last", "steps": 3}
        tiny.fit(tmp_path / folder, policies, **options)

    def by_seed(body):
        return str(body["seed"] % 2)

    with (
        api_server(lambda body: 503 if len(seen) > 12 else by_seed(body)) as (url, seen),
        pytest.raises(CohortError, match=r"model.policies.big: the server at .* failed .*503"),
    ):
        fit("cut", url)
    assert tiny.checkpoint(tmp_path / "cut")["global_step"] == 1
    with api_server(by_seed) as (url, _):
        fit("cut", url)
        fit("whole", url)
    tiny.assert_identical(*(tiny.checkpoint(tmp_path / f)["state_dict"] for f in ("cut", "whole")))


def test_concurrency_is_bounded_and_errors_are_retried():
    together, failed, running = threading.Barrier(3), set(), []

    def answer(body):
        if body["seed"] not in failed:
            failed.add(body["seed"])
            return 429
        running.append(1)
        together.wait(30)
        most = len(running)
        together.wait(30)
        running.pop()
        return str(most)

    with api_server(answer) as (url, _):
        assert [turn.text for turn in ask(url, n=9, api_concurrency=3)] == ["3"] * 9


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda body: 401, r"Bearer \[the key\].*Check the key in \$OPENAI_API_KEY"),
        (lambda body: 404, "serves 'some-name'"),
        (lambda body: time.sleep(3) or "late", "no reply within 1 seconds, in 1 try"),
        (lambda body: {}, "it sent no reply"),
    ],
)
def test_faults_are_explained(answer, message, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with api_server(answer) as (url, _), pytest.raises(CohortError, match=message):
        ask(url, api_timeout=1, api_retries=0, api_key_env="OPENAI_API_KEY")


def test_the_request_and_the_reading_of_its_reply():
    choice = {"message": {"content": "7 END 8", "reasoning": "hm"}, "finish_reason": "length"}
    history = [{"role": "user", "content": "U"}, {"role": "assistant", "content": "A"}]
    options = {"system_prompt": "S", "api_options": {"top_p": None, "reasoning_effort": "low"}}
    rollout = {"stop": ["END"], "temperature": 0.5, "max_new_tokens": 9}
    with api_server(lambda body: choice) as (url, seen):
        [turn] = ask(url, problem=Problem("Q", history=history), rollout=rollout, **options)
        assert ask(url)[0].truncated
    assert (turn.text, turn.truncated) == ("<think>hm</think>7 END", False)
    assert [message["content"] for message in seen[1]["messages"]] == list("SUAQ")
    assert (seen[1]["temperature"], seen[1]["max_completion_tokens"]) == (0.5, 9)
    assert seen[1].keys() & {"top_p", "stop", "reasoning_effort"} == {"reasoning_effort"}


def test_a_served_policy_calls_the_tasks_tools():
    def answer(body):
        if results := [m["content"] for m in body["messages"] if m["role"] == "tool"]:
            return f"\\boxed{{{results[0]}}}"
        texts = (json.dumps({"a": 6, "b": 7}), "{oops")
        calls = [{"id": t, "function": {"name": "multiply", "arguments": t}} for t in texts]
        return {"message": {"content": None, "tool_calls": calls}}

    with api_server(answer) as (url, seen):
        [turn] = ask(url, task=MathTask(tools=[own.multiply]))
    assert (turn.answer, turn.tool_calls, turn.tool_failures) == ("42", 2, 1)
    assert seen[-1]["tools"][0]["function"]["name"] == "multiply"
    assert seen[-1]["messages"][-1]["tool_call_id"] == "{oops"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"api": f"http://me:{KEY}@127.0.0.1/v1"}, "no password"),
        ({"api": "127.0.0.1:8000"}, "must be a URL"),
        ({"api": f"http://127.0.0.1:{KEY}/v1"}, "must be a URL"),
        ({"api_key_env": KEY}, "not a key"),
        ({"quantization": "nf4"}, "Remove `quantization`"),
    ],
)
def test_bad_settings(llama, settings, message):
    with pytest.raises(CohortError, match=message) as raised:
        CohortModule(
            {"a": llama, "b": {"model": "x", "api": "http://127.0.0.1/v1"} | settings}, CoRL()
        )
    assert KEY not in str(raised.value)


def test_a_method_that_needs_tokens_refuses_a_served_policy(llama, tmp_path):
    with api_server(str) as (url, seen), pytest.raises(CohortError, match="RENT reads each policy"):
        tiny.fit(tmp_path, {"a": llama, "b": {"model": "x", "api": url}}, method=RENT())
    assert not seen


def test_a_reasoning_model_gets_its_signatures_back_with_the_results():
    signature = {"google": {"thought_signature": "opaque"}}
    call = {"function": {"name": "multiply", "arguments": '{"a": 2, "b": 3}'}}
    message = {"tool_calls": [call | {"extra_content": signature}], "reasoning_content": "hm"}

    def answer(body):
        return "6" if len(body["messages"]) > 1 else {"message": message, "finish_reason": "stop"}

    with api_server(answer) as (url, seen):
        [turn] = ask(url, task=MathTask(tools=[own.multiply]))
    _, asked, result = seen[-1]["messages"]
    assert asked["tool_calls"][0]["extra_content"] == signature
    assert asked["reasoning_content"] == "hm"
    assert result["tool_call_id"] == asked["tool_calls"][0]["id"] == "call_0_0"
    assert turn.answer == "6"


def test_the_calls_in_a_history_are_tied_to_their_results():
    call = {"function": {"name": "multiply", "arguments": {"a": 2, "b": 3}}}
    history = [{"role": "assistant", "content": "", "tool_calls": [call, call | {"id": "own"}]}]
    history += [{"role": "tool", "content": "6"}] * 2
    with api_server(lambda body: "6") as (url, seen):
        ask(url, problem=Problem("Q", history=history))
    asked, *results, _ = seen[-1]["messages"]
    ids = [each["id"] for each in asked["tool_calls"]]
    assert ids == [each["tool_call_id"] for each in results] == ["history_0_0", "own"]


def test_an_old_run_that_wrote_out_the_default_key_resumes_without_it(llama, tmp_path, monkeypatch):
    def keys_sent(steps):
        seen.clear()
        longer = [f"--trainer.max_steps={steps}", "--model.allow_changes=[max_steps]"]
        main(["fit", f"--config={config}", "--ckpt_path=last", *longer])
        assert tiny.checkpoint(tmp_path)["global_step"] == steps
        return {body["key"] for body in seen}

    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    config = tmp_path / "config.yaml"
    with api_server(lambda body: "1") as (url, seen):
        policies = {"a": llama, "big": {"model": "x", "api": url, "api_key_env": "OPENAI_API_KEY"}}
        tiny.fit(tmp_path, policies, method=CoRL(2), task=tiny.FirstByte(), steps=1)
        assert keys_sent(2) == {f"Bearer {KEY}"}
        config.write_text(re.sub(r" *api_rate_limit_wait: .*\n", "", config.read_text()))
        assert keys_sent(3) == {None}
    assert "OPENAI_API_KEY" not in config.read_text()


def test_a_server_that_takes_no_tools_is_found_by_the_start_up_request(tmp_path):
    caller = own.save_caller(tmp_path / "m")
    options = {"method": CoRL(2), "task": MathTask(tools=[own.multiply])}
    with (
        api_server(lambda body: 400 if "tools" in body else "1", greets=False) as (url, seen),
        pytest.raises(CohortError, match="400"),
    ):
        tiny.fit(tmp_path / "run", {"a": caller, "big": {"model": "x", "api": url}}, **options)
    assert [body["messages"][0]["content"] for body in seen] == ["Hi"]
