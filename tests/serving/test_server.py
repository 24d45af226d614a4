"""`serve`, through the real openai client."""

from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from lightning_cohort import predict
from lightning_cohort.methods import CoRL
from tests import tiny
from tests.served import serving

pytestmark = pytest.mark.slow

KEY = "made-up-key"
GREEDY = {"model.validation.temperature": 0}


@pytest.fixture(scope="module")
def run(tmp_path_factory, llama):
    pair = {"a": llama, "b": llama}
    folder = tmp_path_factory.mktemp("served")
    tiny.fit(folder, pair, method=CoRL(2), task=tiny.FirstByte(), optimizer={"lr": 0.1})
    return folder


@pytest.fixture(scope="module")
def client(run):
    port = tiny.free_port()
    with serving(["serve", str(run), f"--port={port}"], port, run / "log", COHORT_API_KEY=KEY):
        url = f"http://127.0.0.1:{port}/v1"
        yield openai.OpenAI(base_url=url, api_key=KEY, timeout=60, max_retries=0)


def ask(client, question="Q", model="a", **options):
    messages = [{"role": "user", "content": question}]
    return client.chat.completions.create(model=model, messages=messages, **options)


def test_64_clients_each_get_what_predict_gives(client, run):
    teams = [model.id for model in client.models.list()]
    assert teams == ["a", "b", "ensemble"]
    questions = [f"{chr(65 + n) * (n % 5 + 1)} {n}" for n in range(64)]
    for team in teams:
        rows = predict(run, questions, team=team, overrides=GREEDY)
        with ThreadPoolExecutor(64) as pool:
            found = list(
                pool.map(lambda q, team=team: ask(client, q, team, temperature=0), questions)
            )
        assert [x.choices[0].message.content for x in found] == [row["reply"] for row in rows]
        assert [x.cohort["answer"] for x in found] == [row["answer"] for row in rows]
        assert len({row["reply"] for row in rows}) > 4


def test_a_stream_has_the_same_reply_and_its_usage(client):
    whole = ask(client, seed=1, max_tokens=4)
    options = {"stream": True, "stream_options": {"include_usage": True}}
    *chunks, last = ask(client, seed=1, max_tokens=4, **options)
    assert (
        "".join(x.choices[0].delta.content or "" for x in chunks)
        == whole.choices[0].message.content
    )
    assert chunks[-1].choices[0].finish_reason == whole.choices[0].finish_reason == "length"
    assert last.usage == whole.usage
    assert (whole.usage.completion_tokens, whole.usage.total_tokens) == (
        4,
        whole.usage.prompt_tokens + 4,
    )
    for options, are_alike in (({}, True), ({"temperature": 1}, False)):
        replies = {ask(client, **options).choices[0].message.content for _ in range(4)}
        assert (len(replies) == 1) == are_alike


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"model": "ensembel"}, 404, "Did you mean 'ensemble'"),
        ({"question": "x" * 2_000_000}, 413, "too large"),
        ({"question": "x" * 5000}, 400, "context. Shorten them"),
        ({"question": ""}, 400, "with some content"),
        ({"temperature": -1}, 400, "temperature"),
        ({"n": 2}, 400, "n is not supported"),
        ({"extra_body": {"temprature": 0}}, 400, "Did you mean 'temperature'"),
        ({"question": "x" * 5000, "stream": True}, 400, "context"),
        ({"extra_body": {"fields": {"image": "picture.png"}}}, 400, "No file is opened"),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, 401, "API key"),
    ],
)
def test_errors_have_openais_shape_and_spare_the_other_requests(client, options, status, message):
    with ThreadPoolExecutor(1) as pool, pytest.raises(openai.APIStatusError) as caught:
        other = pool.submit(ask, client)
        ask(client, **options)
    assert caught.value.status_code == status
    assert caught.value.body["type"] == "invalid_request_error"
    assert message in caught.value.body["message"]
    assert other.result().choices
