"""The vLLM engine's HTTP client, against a stand-in server on loopback."""

import asyncio
import random
import threading
import time
from contextlib import closing
from socketserver import StreamRequestHandler, UnixStreamServer

import pytest

from lightning_cohort import CohortError
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.rollout.engines.vllm.client import Client, RequestRefused
from tests.api_server import api_server

PATH, BODY = "/v1/chat/completions", {"messages": [{"content": "Q"}]}


def text_of(response):
    return response["choices"][0]["message"]["content"]


def test_a_server_error_is_retried_without_drawing_from_the_global_generator():
    answers, state = iter([503, "A"]), random.getstate()
    with (
        api_server(lambda _: next(answers)) as (url, _),
        closing(Client("It", url, 9, 1)) as client,
    ):
        assert text_of(client.call(PATH, BODY)) == "A"
    assert random.getstate() == state


def test_a_refusal_is_not_retried():
    with (
        api_server(lambda _: 400) as (url, seen),
        closing(Client("It", url, 9, 3)) as client,
        pytest.raises(RequestRefused),
    ):
        client.call(PATH, BODY)
    assert len(seen) == 1


def test_a_silent_server_times_out_and_the_client_still_closes():
    released = threading.Event()
    with api_server(lambda _: released.wait(9) and "A") as (url, _):
        start = time.monotonic()
        client = Client("It", url, 0.1, 0)
        with closing(client), pytest.raises(CohortError, match=r"has not answered for 0\.1"):
            client.call(PATH, BODY)
        assert time.monotonic() - start < 3
        released.set()


def test_requests_go_on_inside_a_notebooks_loop_and_while_rewards_borrow_the_shared_one():
    async def cell(url):
        with closing(Client("It", url, 9, 0)) as client:
            futures = [client.submit(PATH, BODY) for _ in range(20)]
            resolve([asyncio.sleep(0.01)])
            return [text_of(future.result(9)) for future in futures]

    with api_server(lambda _: "A") as (url, _):
        assert asyncio.run(cell(url)) == ["A"] * 20


def test_a_colocated_server_is_reached_through_its_socket(tmp_path_factory):
    class Healthy(StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\nwell")

    address = str(tmp_path_factory.mktemp("uds") / "s")
    with (
        UnixStreamServer(address, Healthy) as server,
        closing(Client("It", address, 9, 0)) as client,
    ):
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert client.call("/health", method="GET") == "well"
