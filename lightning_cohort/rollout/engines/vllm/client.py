"""HTTP calls to one vLLM server, over TCP or a Unix socket."""

import asyncio
import json
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

import aiohttp

from lightning_cohort.core.errors import CohortError, first_line
from lightning_cohort.rollout.api.keys import masked, read_key

_CONNECTIONS = 256
_HEALTH_SECONDS = 5.0


class RequestRefused(CohortError):
    """The server answered with an error that a retry would not fix."""


class Client:
    """Requests run on a thread of their own, so that this works inside a notebook's event loop."""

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
        # An engine of our own inherits VLLM_API_KEY, and then demands it.
        key = read_key(key_env if is_url else "VLLM_API_KEY")
        self._masked = partial(masked, url=address if is_url else self._url, key=key)
        self.name = self._masked(name)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        opening = _open_session(None if is_url else address, key)
        self._session = asyncio.run_coroutine_threadsafe(opening, self._loop).result()

    def submit(self, path: str, body: Any = None, method: str = "POST") -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(self._request(method, path, body), self._loop)

    def call(
        self, path: str, body: Any = None, method: str = "POST", timeout: float | None = None
    ) -> Any:
        """A call that is under way when the engine dies is never answered, so watch its health."""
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

    def timeout_error(self) -> CohortError:
        return CohortError(
            f"{self.name} has not answered for {self._timeout:g} seconds. If it is only slow, "
            f"raise model.rollout.vllm.timeout. {self._diagnosis()}"
        )

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._end_session(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _end_session(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._session.close()

    async def _request(self, method: str, path: str, body: Any) -> Any:
        for attempt in range(self._retries + 1):
            if attempt:
                await asyncio.sleep(min(0.5 * 2**attempt, 30))
            try:
                async with self._session.request(method, self._url + path, json=body) as response:
                    status, text = response.status, await response.text()
                if status < 400:
                    return _completion(text) if path.endswith("/completions") else text
            except (aiohttp.ClientError, OSError, ValueError) as error:
                fault = self._masked(first_line(error))
                continue
            fault = f"{status}: {self._masked(text)[:400]}"
            if status == 401:
                fault += ". Name its key's variable in model.rollout.vllm.api_key_env."
            if status < 500 and status != 429:
                raise RequestRefused(f"{self.name} refused {path} with {fault}")
        raise CohortError(
            f"{self.name} failed on {path}, in {self._retries + 1} tries ({fault}). "
            + self._diagnosis()
        )


def _completion(text: str) -> dict[str, Any]:
    """Raises ValueError for a body that was cut off, or that holds no reply."""
    response = json.loads(text)
    if not (isinstance(response, dict) and response.get("choices")):
        raise ValueError("it sent no reply")
    return response


async def _open_session(socket: str | None, key: str) -> aiohttp.ClientSession:
    # No connection is kept: the server would close it during the update, and the next call fail.
    options: dict[str, Any] = {"limit": _CONNECTIONS, "force_close": True}
    return aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(socket, **options)
        if socket
        else aiohttp.TCPConnector(**options),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=30),
        headers={"Authorization": f"Bearer {key}"} if key else None,
    )
