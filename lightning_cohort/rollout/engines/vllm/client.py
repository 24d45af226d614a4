"""HTTP calls to one vLLM server, over TCP or a Unix socket."""

import asyncio
import json
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import nullcontext
from functools import partial
from typing import Any

import aiohttp

from lightning_cohort.core import event_loop
from lightning_cohort.core.errors import CohortError, first_line
from lightning_cohort.rollout.api.keys import read_key, without_credentials

_CONNECTIONS = 256
_HEALTH_SECONDS = 5.0


class RequestRefused(CohortError):
    """The server answered with an error that a retry would not fix."""


class Client:
    """A blocking client. Its requests run on the shared event loop, so it works in a notebook."""

    def __init__(
        self,
        name: str,
        address: str,
        timeout: float,
        retries: int,
        diagnosis: Callable[[], str] = lambda: "Check the server's log.",
        key_env: str | None = None,
    ) -> None:
        self._timeout = timeout
        self._retries = retries
        self._diagnosis = diagnosis
        is_url = address.startswith("http")
        self._url = address.rstrip("/").removesuffix("/v1") if is_url else "http://localhost"
        # A server that we start inherits VLLM_API_KEY, and then demands that key.
        key = read_key(key_env if is_url else "VLLM_API_KEY")
        self._redact = partial(without_credentials, url=address if is_url else self._url, key=key)
        self.name = self._redact(name)
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        self._session = event_loop.submit(_open_session(None if is_url else address, key)).result()

    def submit(self, path: str, body: Any = None, method: str = "POST") -> Future[Any]:
        return event_loop.submit(self._request(method, path, body))

    def call(
        self, path: str, body: Any = None, method: str = "POST", timeout: float | None = None
    ) -> Any:
        """Wait for a request, polling /health meanwhile, since a dead engine never answers."""
        future, health = self.submit(path, body, method), None
        deadline = time.monotonic() + (timeout or self._timeout)
        try:
            while not wait([future], min(_HEALTH_SECONDS, deadline - time.monotonic())).done:
                if time.monotonic() >= deadline:
                    raise self.timeout_error()
                if health is None or health.done():
                    if health is not None:
                        health.result()
                    health = self.submit("/health", method="GET")
            return future.result()
        finally:
            for pending in filter(None, (future, health)):
                pending.cancel()

    async def ask(self, path: str, body: Any, on_chunk: Callable[[Any], None] | None) -> Any:
        """Ask for a completion, on the shared event loop. With `on_chunk`, it is streamed."""
        try:
            async with asyncio.timeout(self._timeout) as deadline:
                if on_chunk is None:
                    return await self._request("POST", path, body)

                def on_each(chunk: Any) -> None:
                    deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
                    on_chunk(chunk)

                return await self._request("POST", path, body | {"stream": True}, on_each)
        except TimeoutError:
            raise self.timeout_error() from None

    def timeout_error(self) -> CohortError:
        return CohortError(
            f"{self.name} has not answered for {self._timeout:g} seconds. If it is only slow, "
            f"raise model.rollout.vllm.timeout. {self._diagnosis()}"
        )

    def close(self) -> None:
        event_loop.submit(self._session.close()).result()

    async def _request(
        self, method: str, path: str, body: Any, on_chunk: Callable[[Any], None] | None = None
    ) -> Any:
        """openai's client would retry too, but its backoff draws from the global `random`."""
        for attempt in range(self._retries + 1):
            if attempt:
                await asyncio.sleep(min(0.5 * 2**attempt, 30))
            try:
                async with (
                    self._slots if method == "POST" else nullcontext(),  # No GET waits for replies.
                    self._session.request(method, self._url + path, json=body) as response,
                ):
                    if on_chunk and response.ok:
                        return await self._read_stream(response, on_chunk)
                    status, text = response.status, await response.text()
                if status < 400:
                    return _completion(text) if path.endswith("/completions") else text
            except (aiohttp.ClientError, OSError, ValueError) as error:
                fault = self._redact(first_line(error))
                continue
            fault = f"{status}: {self._redact(text)[:400]}"
            if status == 401:
                fault += ". Name its key's variable in model.rollout.vllm.api_key_env."
            if status < 500 and status != 429:
                raise RequestRefused(f"{self.name} refused {path} with {fault}")
        raise CohortError(
            f"{self.name} failed on {path}, in {self._retries + 1} tries ({fault}). "
            + self._diagnosis()
        )

    async def _read_stream(
        self, response: aiohttp.ClientResponse, on_chunk: Callable[[Any], None]
    ) -> None:
        """A stream that breaks off is not retried, since its start has been passed on."""
        unread = b""
        try:
            # By chunks: aiohttp refuses a line as long as the one with a long prompt's ids.
            async for data in response.content.iter_any():
                *events, unread = (unread + data).split(b"\n\n")
                for event in events:
                    if (text := event.decode().removeprefix("data: ")) == "[DONE]":
                        return
                    on_chunk(_completion(text))
            fault = "it ended early"
        except (aiohttp.ClientError, OSError, ValueError) as error:
            fault = self._redact(first_line(error))
        raise CohortError(f"{self.name} broke off a reply ({fault}). {self._diagnosis()}")


def _completion(text: str) -> dict[str, Any]:
    """Parse a completion. Raise ValueError for a body that was cut off, or that holds no reply."""
    response = json.loads(text)
    if not (isinstance(response, dict) and response.get("choices")):
        raise ValueError("it sent no reply")
    return response


async def _open_session(socket: str | None, key: str) -> aiohttp.ClientSession:
    # No keep-alive: the server closes idle connections during the update, failing the next call.
    connect: Any = partial(aiohttp.UnixConnector, socket) if socket else aiohttp.TCPConnector
    return aiohttp.ClientSession(
        connector=connect(limit=0, force_close=True),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        headers={"Authorization": f"Bearer {key}"} if key else None,
    )
