"""The endpoints over real HTTP, in front of a scripted Answerer."""

import asyncio
import json
import random

import pytest
from aiohttp.test_utils import TestClient, TestServer

from lightning_cohort.serving.endpoints import Endpoints
from lightning_cohort.serving.protocol import Refusal, Reply

PATH = "/v1/chat/completions"


class Echo:
    """Says the question back, a character at a time. At "…" it waits for good, and at "!" fails."""

    teams = ("a",)

    def __init__(self):
        self.waiting, self.left = asyncio.Semaphore(0), asyncio.Semaphore(0)

    async def answer(self, request, on_text=None):
        text = request.messages[-1]["content"]
        for end, character in enumerate(text, 1):
            if character == "!":
                raise Refusal(500, "It broke.")
            if character == "…":
                self.waiting.release()
                try:
                    await asyncio.Event().wait()
                finally:
                    self.left.release()
            if on_text:
                on_text(text[:end])
            for _ in range(3):
                await asyncio.sleep(0)
            if any(stop in text[:end] for stop in request.stop):
                return Reply(text[:end], False, 1, end, {})
        return Reply(text, True, 1, len(text), {})


def body(text, **more):
    return {"model": "a", "messages": [{"role": "user", "content": text}]} | more


def run(scenario, max_requests=8):
    async def main():
        echo = Echo()
        app = Endpoints(echo, None, max_requests).application(2**20)
        async with TestClient(TestServer(app, host="127.0.0.1")) as client, asyncio.timeout(30):
            await scenario(client, echo)

    asyncio.run(main())


async def events(response):
    *found, done = (await response.text()).split("\n\n")[:-1]
    assert done == "data: [DONE]"
    return [json.loads(x.removeprefix("data: ")) for x in found]


def test_a_stream_adds_up_to_the_whole_reply_and_shows_no_part_of_a_stop():
    async def scenario(client, _):
        rng = random.Random(0)
        for _ in range(60):
            text = "".join(rng.choices("abc", k=rng.randrange(1, 9)))
            stop = ["".join(rng.choices("abc", k=rng.randrange(4))) for _ in range(2)]
            end = next((n for n in range(9) if any(x and x in text[:n] for x in stop)), None)
            cut = min((text[:end].find(x) for x in stop if x and x in text[:end]), default=None)
            expected = text[:cut], "length" if end is None else "stop"
            whole = await client.post(PATH, json=body(text, stop=stop))
            [choice] = (await whole.json())["choices"]
            assert (choice["message"]["content"], choice["finish_reason"]) == expected
            stream = await client.post(PATH, json=body(text, stop=stop, stream=True))
            *parts, last = (x["choices"][0] for x in await events(stream))
            assert (
                "".join(x["delta"]["content"] for x in parts),
                last["finish_reason"],
            ) == expected
            assert [x["delta"].get("role") for x in parts[:2]] in (
                ["assistant"],
                ["assistant", None],
            )

    run(scenario)


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_until_a_client_leaves(stream):
    async def scenario(client, echo):
        held = asyncio.create_task(client.post(PATH, json=body("x…", stream=stream)))
        await echo.waiting.acquire()
        refused = await client.post(PATH, json=body("y"))
        assert (refused.status, refused.headers["Retry-After"]) == (429, "1")
        assert (await refused.json())["error"]["code"] == "rate_limit_exceeded"
        if stream:  # Its first chunk has come, though the reply never ends.
            assert b'"content": "x"' in await (await held).content.readline()
            held.result().close()
        held.cancel()
        await echo.left.acquire()
        assert (await client.post(PATH, json=body("y"))).status == 200

    run(scenario, max_requests=1)


def test_a_stream_that_fails_says_so():
    async def scenario(client, _):
        assert (await client.post(PATH, json=body("!", stream=True))).status == 500
        *_, last = await events(await client.post(PATH, json=body("ab!", stream=True)))
        assert last["error"]["message"] == "It broke."

    run(scenario)


def test_only_fields_that_are_honoured_or_ask_for_nothing_are_taken():
    neutral = {"n": 1, "top_k": -1, "tools": [], "logprobs": False, "user": "u", "unknown": None}
    refused = {"n": 2, "top_k": 5, "do_sample": False, "guided_choice": ["A"], "store": True}
    refused |= {"stream_options": {"other": 1}, "stop": [1], "tool_choice": "required"}

    async def scenario(client, _):
        assert (await client.post(PATH, json=body("x", **neutral))).status == 200
        for name, value in refused.items():
            response = await client.post(PATH, json=body("x", **{name: value}))
            assert response.status == 400
            assert (await response.json())["error"]["param"].startswith(name)
        lost = await client.post("/v1/completions", json={})
        assert lost.status == 404 and PATH in (await lost.json())["error"]["message"]

    run(scenario)
