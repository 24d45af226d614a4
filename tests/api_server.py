"""A stand-in for an OpenAI-compatible server, on loopback."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import torch

from lightning_cohort import Problem, Request
from lightning_cohort.core.hardware import Hardware
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.rollout.sampler import Sampler, SamplingContext
from lightning_cohort.rollout.settings import RolloutSettings


@contextmanager
def api_server(answer, greets=True):
    """Yields the URL and the requests. With `greets`, the start-up request is answered for you.

    `answer(body)` gives a text, a choice, an HTTP status, or a status with a whole body.
    """
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append(body := body | {"key": self.headers["Authorization"]})
            is_greeting = greets and body["messages"][-1]["content"] == "Hi"
            given = "Hello" if is_greeting else answer(body)
            status, sent = 200, {"choices": [given]}
            if isinstance(given, int):
                status, sent = given, {"error": {"message": f"no, {body['key']} at {self.path}"}}
            elif isinstance(given, tuple):
                status, sent = given
            elif isinstance(given, str):
                sent = {"choices": [{"message": {"content": given}, "finish_reason": "stop"}]}
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write(sent if isinstance(sent, bytes) else json.dumps(sent).encode())

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()


def ask(url, n=1, task=None, problem=None, rollout=None, **settings):
    """The turns of a served policy, after the start-up request."""
    cohort = Cohort({"big": {"model": "some-name", "api": url} | settings})
    with Sampler(cohort, RolloutSettings(**rollout or {})).running(
        Hardware(torch.device("cpu"), torch.float32)
    ) as sampler:
        request = Request("big", problem or Problem("Q"), n=n)
        return sampler.generate([request], SamplingContext(0, task=task))[0]
