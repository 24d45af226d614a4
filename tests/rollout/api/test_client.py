import random
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from lightning_cohort import CohortError
from lightning_cohort.rollout.api import client
from lightning_cohort.rollout.api.errors import retry_after
from lightning_cohort.tasks import MathTask
from tests.api_server import api_server, ask

BOXED = "So far \\boxed{12}, and"


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(client, "_FIRST_PAUSE", 0.005)


def ended(reason, content=BOXED, **message):
    return {"message": {"content": content} | message, "finish_reason": reason}


def refusing(is_refused, message, status=400):
    error = status, {"error": {"message": message}}
    return api_server(lambda body: error if is_refused(body) else "7", greets=False)


@pytest.mark.parametrize(
    ("is_refused", "message", "left"),
    [
        (lambda body: "seed" in body, 'Unknown name "seed"', {"temperature", "top_p"}),
        (
            lambda body: {"temperature", "top_p"} <= body.keys(),
            "`temperature` and `top_p` cannot both be specified",
            {"seed", "temperature"},
        ),
        (
            lambda body: "max_completion_tokens" in body,
            "max_completion_tokens: Extra inputs are not permitted",
            {"seed", "temperature", "top_p", "max_tokens"},
        ),
    ],
)
def test_a_field_that_is_refused_at_start_up_is_not_sent_again(is_refused, message, left):
    with refusing(is_refused, message) as (url, seen):
        assert [turn.text for turn in ask(url, n=2)] == ["7", "7"]
    assert [is_refused(body) for body in seen] == [True, False, False, False]
    assert seen[-1].keys() & {"seed", "temperature", "top_p", "max_tokens"} == left


@pytest.mark.parametrize(
    "error",
    [[{"error": {"message": 'Unknown name "seed"'}}], {"detail": [{"loc": ["seed"]}]}, b"No seed"],
)
def test_a_refusal_is_read_in_any_form(error):
    with api_server(lambda body: (400, error) if "seed" in body else "7") as (url, _):
        assert ask(url)[0].text == "7"


def test_only_the_temperature_that_is_refused_is_left_out_and_the_turn_says_so(capsys):
    with refusing(lambda body: body.get("temperature") == 0, "Bad 'temperature'") as (url, seen):
        [turn] = ask(url, rollout={"temperature": 0.5})
    assert turn.temperature == seen[-1]["temperature"] == 0.5
    capsys.readouterr()
    with refusing(lambda body: "temperature" in body, "Bad 'temperature'") as (url, _):
        assert [turn.temperature for turn in ask(url, 2, rollout={"temperature": 0.5})] == [1, 1]
    assert capsys.readouterr().err.count("refuses a temperature of 0.5") == 1


@pytest.mark.parametrize(("message", "options"), [("Bad", {}), ("Bad seed", {"seed": 3})])
def test_any_other_refusal_stops_the_start_up_request_and_names_the_fix(message, options):
    with (
        refusing(lambda body: "seed" in body, message, 422) as (url, seen),
        pytest.raises(CohortError, match="remove that with `api_options"),
    ):
        ask(url, api_options=options)
    assert [body["messages"][0]["content"] for body in seen] == ["Hi"]


def test_a_limit_beyond_the_servers_context_is_lowered():
    message = "'max_completion_tokens' is too large. The maximum context length is 3000"
    with refusing(lambda body: body["max_completion_tokens"] > 3000, message) as (url, seen):
        assert ask(url, rollout={"max_new_tokens": 8192})[0].text == "7"
    assert seen[-1]["max_completion_tokens"] == 2048


@pytest.mark.parametrize("honoured", ["max_tokens", "neither"])
def test_a_server_that_ignores_the_limit_gives_no_answer_from_beyond_it(honoured):
    def answer(body):
        words = [*["so"] * 39, "\\boxed{5}"][: body.get(honoured)]
        choice = ended("stop" if len(words) == 40 else "length", " ".join(words))
        return 200, {"choices": [choice], "usage": {"completion_tokens": len(words)}}

    with api_server(answer) as (url, seen):
        turns = ask(url, 3, MathTask(), rollout={"max_new_tokens": 10}, api_concurrency=1)
        assert len(seen) == 1 + 1 + 3
        assert ask(url, task=MathTask(), rollout={"max_new_tokens": 40})[0].answer == "5"
    assert {(turn.truncated, turn.answer) for turn in turns} == {(True, None)}
    assert 10 <= len(turns[0].text.split()) <= 11


def test_a_rate_limit_is_waited_out_but_not_forever():
    with api_server(lambda _: 429 if len(seen) < 5 else "7") as (url, seen):
        assert ask(url, api_retries=0)[0].text == "7"
    with api_server(lambda _: 429) as (url, _), pytest.raises(CohortError, match="rate_limit_wait"):
        began = time.monotonic()
        ask(url, api_retries=0, api_rate_limit_wait=0.2)
    assert time.monotonic() - began >= 0.2


def test_an_account_with_no_credit_is_not_waited_for():
    with (
        api_server(lambda _: (429, {"error": {"code": "insufficient_quota"}})) as (url, seen),
        pytest.raises(CohortError, match="Add credit"),
    ):
        ask(url, api_retries=0)
    assert len(seen) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "broken",
    [
        *map(ended, [None, "abort", "error", "insufficient_system_resource", 3]),
        ended("stop") | {"error": {"code": 502}},
        ended("stop", 12),
        ended("tool_calls", tool_calls=["multiply"]),
        {"message": None, "finish_reason": "stop"},
        *((200, body) for body in (b'{"choices": [{"mess', b"<html>", b"", b"[]", b"\xff")),
    ],
)
def test_a_broken_response_is_asked_for_again_and_then_stops_the_run(broken):
    with api_server(lambda _: "7" if len(seen) == 3 else broken) as (url, seen):
        assert ask(url, task=MathTask())[0].answer == "7"
        with pytest.raises(CohortError, match=r"sent no reply|gave up on a reply"):
            ask(url, task=MathTask(), api_retries=0)


@pytest.mark.parametrize(
    "spoilt",
    [
        *map(ended, ["content_filter", "RECITATION"]),
        *(ended("stop", content) for content in (None, "", [], "\udc00 \\boxed{12}")),
        ended("stop", refusal="I will not."),
    ],
)
def test_a_filtered_or_empty_reply_has_no_answer_and_is_warned_of_once(spoilt, capsys):
    with api_server(lambda _: spoilt) as (url, seen):
        turns = ask(url, 2, MathTask(), api_retries=1)
    assert {(turn.text, turn.answer) for turn in turns} == {("", None)}
    assert (len(seen), capsys.readouterr().err.count("casts no vote")) == (1 + 2 * 2, 1)


def test_a_server_that_finishes_no_reply_is_found_at_start_up():
    with (
        api_server(lambda _: ended("odd"), greets=False) as (url, _),
        pytest.raises(CohortError, match=r"answers even 'Hi' with .* 'odd'"),
    ):
        ask(url, api_retries=0)


@pytest.mark.parametrize(
    ("choice", "answer"),
    [
        (ended("stop", [{"type": "thinking", "text": "3"}, {"type": "text", "text": "4"}]), "4"),
        (ended("eos", "It is 4"), "4"),
        (ended("MAX_TOKENS", "First 4"), None),
        (ended("length", None, reasoning="\\boxed{4}"), None),
    ],
)
def test_sound_replies_are_read_at_the_first_try(choice, answer):
    with api_server(lambda _: choice) as (url, seen):
        assert (ask(url, task=MathTask())[0].answer, len(seen)) == (answer, 2)


@pytest.mark.parametrize("status", [408, 429, 503])
def test_a_retry_waits_as_long_as_the_server_asks(status, monkeypatch):
    monkeypatch.setattr(client, "_FIRST_PAUSE", 5)
    began = time.monotonic()
    with api_server(lambda _: status if len(seen) < 4 else "7") as (url, seen):
        assert ask(url, api_retries=2)[0].text == "7"
    assert time.monotonic() - began < 5


def test_a_lost_connection_is_retried_with_no_draw_from_the_global_generator():
    def answer(_):
        if len(seen) == 2:
            raise ConnectionResetError
        return "7"

    state = random.getstate()
    with api_server(answer) as (url, seen):
        assert (ask(url)[0].text, len(seen)) == ("7", 3)
    assert random.getstate() == state


def test_retry_after_is_read_as_seconds_or_as_a_date():
    def seconds(value):
        response = SimpleNamespace(headers={"retry-after": value})
        return retry_after(SimpleNamespace(response=response))

    assert [seconds(value) for value in ("12", "-1", "nan", "soon")] == [12, 0, 0, 0]
    assert 20 < seconds(formatdate(time.time() + 30, usegmt=True)) <= 30


@pytest.mark.parametrize(
    ("error", "is_cut"),
    [
        ({"code": "content_filter", "param": "prompt"}, False),
        ({"code": "invalid_prompt"}, False),
        ({"code": "tool_use_failed", "failed_generation": "<function=temperature{"}, False),
        ({"message": "The maximum context length is 100 tokens"}, True),
        ({"message": "prompt is too long: 9 tokens > 8 maximum"}, True),
    ],
)
def test_an_error_for_a_requests_text_stops_the_run_only_if_all_get_it(error, is_cut):
    refusal = 400, {"error": error}
    with api_server(lambda _: refusal if len(seen) == 2 else "7") as (url, seen):
        turns = ask(
            url, 2, MathTask(), rollout={"max_new_tokens": 99}, api_retries=0, api_concurrency=1
        )
    assert [(turn.answer, turn.truncated) for turn in turns] == [(None, is_cut), ("7", False)]
    assert "temperature" in seen[-1]
    for greets, words in ((True, "every request"), (False, "even 'Hi'")):
        with (
            api_server(lambda _: refusal, greets) as (url, _),
            pytest.raises(CohortError, match=rf"{words} with .*\(400: "),
        ):
            ask(url, 2, api_retries=0)


@pytest.mark.parametrize(("reason", "fallbacks"), [("length", 0), ("stop", 1)])
def test_a_long_reply_is_kept_and_cut_if_the_old_limit_is_refused(reason, fallbacks):
    def answer(body):
        if "max_tokens" in body:
            return 400, {"error": {"message": "Unsupported parameter: 'max_tokens'"}}
        return 200, {"choices": [ended(reason, "x" * 11)], "usage": {"completion_tokens": 11}}

    with api_server(answer) as (url, seen):
        turns = ask(url, 2, rollout={"max_new_tokens": 10}, api_concurrency=1)
    assert {(turn.text, turn.truncated) for turn in turns} == {("x" * 10, True)}
    assert len(seen) == 1 + 2 + fallbacks


def test_a_limit_of_minus_one_is_no_limit():
    sent = 200, {"choices": [ended("stop")], "usage": {"completion_tokens": 9}}
    with api_server(lambda _: sent) as (url, _):
        [turn] = ask(url, api_options={"max_completion_tokens": None, "max_tokens": -1})
    assert (turn.text, turn.truncated) == (BOXED, False)


def test_a_server_that_sends_nothing_usable_stops_the_run():
    with api_server(lambda _: ended("stop", "")) as (url, _):
        assert ask(url, n=63, api_retries=0)[0].text == ""
        with pytest.raises(CohortError, match="no usable reply to the last 64 requests"):
            ask(url, n=64, api_retries=0)
