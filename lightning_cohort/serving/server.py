"""Load a run and serve it. One thread runs the endpoints, the requests' methods and the engine."""

import asyncio
import signal
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from aiohttp import web

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.policies.chat import prefix_columns
from lightning_cohort.serving.endpoints import Endpoints
from lightning_cohort.serving.loading import loaded

_SHUTDOWN_SECONDS = 0.5  # aiohttp waits twice this long, and then cuts off the open requests.


def serve(
    run: str, overrides: Mapping[str, Any], host: str, port: int, key: str | None, max_requests: int
) -> None:
    """Serve a run folder's last checkpoint, until Ctrl-C or SIGTERM."""
    _listening(host, port).close()  # Fail before the weights are loaded.
    _on_signals(signal.default_int_handler)
    with suppress(KeyboardInterrupt), loaded(run, overrides) as answerer:
        policies = answerer.collector.cohort.local_policies.values()
        if names := sorted({x for p in policies for x in prefix_columns(p.settings.answer_prefix)}):
            example = ", ".join(f'"{name}": ...' for name in names)
            say(f'An answer_prefix reads columns, so each request needs "fields": {{{example}}}')
        max_bytes = (20 if any(policy.source.has_vision for policy in policies) else 1) * 2**20
        app = Endpoints(answerer, key, max_requests).application(max_bytes)
        ready = f"Serving {', '.join(answerer.teams)} at http://{host}:{port}/v1"
        resolve([_run(app, _listening(host, port), ready)])


def _on_signals(handler: Callable[..., Any]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handler)


def _listening(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port))
    except OSError as error:
        message = f"Cannot listen on port {port}: {error.strerror}. Pick another with --port."
        raise CohortError(message) from None


async def _run(app: web.Application, listener: socket.socket, ready: str) -> None:
    stopped, loop = asyncio.Event(), asyncio.get_running_loop()

    def stop(*_: object) -> None:
        """A tool or a long prompt may hold the loop, so a second signal interrupts."""
        _on_signals(signal.default_int_handler)
        loop.call_soon_threadsafe(stopped.set)

    _on_signals(stop)
    runner = web.AppRunner(
        app, handler_cancellation=True, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS
    )
    await runner.setup()
    try:
        await web.SockSite(runner, listener, backlog=socket.SOMAXCONN).start()
        say(ready)
        await stopped.wait()
    finally:
        await runner.cleanup()
