"""The HTTP endpoints. A request's handler is cancelled when its client leaves."""

import asyncio
import hmac
import json
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Any

from aiohttp import web

from lightning_cohort.policies.growing_text import before_partial
from lightning_cohort.serving.answers import Answerer
from lightning_cohort.serving.protocol import ChatRequest, Refusal, Response, read_request

_Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]
_EVENT_HEADERS = {"Content-Type": "text/event-stream", "Cache-Control": "no-cache"}


class Endpoints:
    def __init__(self, answerer: Answerer, key: str | None, max_requests: int) -> None:
        self._answerer, self._key, self._max_requests = answerer, key, max_requests
        self._created, self._open_requests = int(time.time()), 0

    def application(self, max_bytes: int) -> web.Application:
        app = web.Application(client_max_size=max_bytes, middlewares=[self._guarded])
        app.router.add_post("/v1/chat/completions", self._chat)
        app.router.add_get("/v1/models", self._models)
        app.router.add_get("/health", self._health)
        return app

    @web.middleware
    async def _guarded(self, request: web.Request, handler: _Handler) -> web.StreamResponse:
        """Check the key, and give every error OpenAI's form."""
        try:
            if request.path != "/health":
                self._check_key(request.headers.get("Authorization", "").removeprefix("Bearer "))
            return await handler(request)
        except web.HTTPRequestEntityTooLarge:
            message = f"The request is too large. It may have {request.client_max_size:,} bytes."
            refusal = Refusal(413, message, code="request_too_large")
        except web.HTTPError as error:
            message = "This server has POST /v1/chat/completions and GET /v1/models."
            refusal = Refusal(error.status, f"{error.reason}. {message}")
        except Refusal as error:
            refusal = error
        headers = {"Retry-After": "1"} if refusal.status == 429 else None
        return web.json_response(refusal.body(), status=refusal.status, headers=headers)

    def _check_key(self, given: str) -> None:
        if self._key and not hmac.compare_digest(
            given.encode(errors="replace"), self._key.encode()
        ):
            raise Refusal(401, "The API key is missing or wrong.", code="invalid_api_key")

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def _models(self, _: web.Request) -> web.Response:
        about = {"object": "model", "created": self._created, "owned_by": "lightning_cohort"}
        models = [{"id": team} | about for team in self._answerer.teams]
        return web.json_response({"object": "list", "data": models})

    async def _chat(self, http: web.Request) -> web.StreamResponse:
        request = read_request(await http.read())
        if self._open_requests >= self._max_requests:
            message = f"The queue is full, with {self._open_requests} requests. Try again shortly."
            raise Refusal(429, message, code="rate_limit_exceeded")
        self._open_requests += 1
        try:
            if request.stream:
                return await self._stream(http, request)
            return web.json_response(Response(request).whole(await self._answerer.answer(request)))
        finally:
            self._open_requests -= 1

    async def _stream(self, http: web.Request, request: ChatRequest) -> web.StreamResponse:
        """The headers wait for the first chunk, so that an error until then has its status."""
        events = web.StreamResponse(headers=_EVENT_HEADERS)

        async def send(data: str) -> None:
            await events.prepare(http)
            await events.write(f"data: {data}\n\n".encode())

        with suppress(ConnectionError):
            try:
                async with aclosing(self._chunks(request)) as chunks:
                    async for chunk in chunks:
                        await send(json.dumps(chunk))
            except Refusal as refusal:
                if not events.prepared:
                    raise
                await send(json.dumps(refusal.body()))
            await send("[DONE]")
        return events

    async def _chunks(self, request: ChatRequest) -> AsyncGenerator[dict[str, Any], None]:
        """A slow client holds up no sampling. Its next chunk is only the longer."""
        response, changed, sent = Response(request), asyncio.Event(), 0
        latest: str | None = None

        def on_text(text: str) -> None:
            nonlocal latest
            latest = text
            changed.set()

        answer = asyncio.create_task(self._answerer.answer(request, on_text))
        answer.add_done_callback(lambda _: changed.set())
        try:
            while await changed.wait() and not answer.done():
                changed.clear()
                text = before_partial(request.until_stop(latest or ""), request.stop)
                if new := text[sent:]:
                    sent = len(text)
                    yield response.chunk(new)
            reply = answer.result()
        finally:
            answer.cancel()
        new = request.until_stop(reply.text if latest is None else latest)[sent:]
        if new or not sent:
            yield response.chunk(new)
        for chunk in response.last_chunks(reply):
            yield chunk
