"""The endpoints. LitServe batches the requests for a worker process, which holds the models.

LitServe's own OpenAISpec has no extra fields, no `length` as a finish reason, and a default
temperature of its own.
"""

import asyncio
import atexit
import hmac
import logging
import multiprocessing
import signal
import socket
import sys
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from litserve import LitAPI, LitServer
from litserve.specs.base import LitSpec
from litserve.utils import ResponseBufferItem
from pydantic import ValidationError
from starlette.exceptions import HTTPException

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import CohortError, suggest
from lightning_cohort.planning.checks import check_team_protocols
from lightning_cohort.policies.chat import prefix_columns
from lightning_cohort.serving.loading import checked, loaded
from lightning_cohort.serving.protocol import ChatRequest, Refusal, Reply, completion, events

_BATCH_SIZE, _BATCH_SECONDS = 32, 0.03


class _Spec(LitSpec):
    def __init__(self, teams: Sequence[str]) -> None:
        super().__init__()
        self.api_path, self._teams = "/v1/chat/completions", list(teams)
        self._created = int(time.time())
        self.add_endpoint(self.api_path, self.chat, ["POST"])
        self.add_endpoint("/v1/models", self.models, ["GET"])

    async def models(self) -> Response:
        about = {"object": "model", "created": self._created, "owned_by": "lightning_cohort"}
        return JSONResponse({"object": "list", "data": [{"id": x} | about for x in self._teams]})

    async def chat(self, http: Request) -> Response:
        try:
            request = ChatRequest.model_validate_json(await http.body())
        except ValidationError as errors:
            error = errors.errors()[0]
            param = ".".join(map(str, error["loc"])) or None
            return _refused(Refusal(400, f"{param or 'The request'}: {error['msg']}.", param))
        if isinstance(reply := await self._submit(request), Refusal):
            return _refused(reply)
        whole = completion(request, reply)
        if request.stream:
            return StreamingResponse(events(request, whole), media_type="text/event-stream")
        return JSONResponse(whole)

    async def _submit(self, request: ChatRequest) -> Reply | Refusal:
        if request.model not in self._teams:
            message = f"There is no such model. {suggest(request.model[:99], self._teams)}"
            return Refusal(404, message, "model", "model_not_found")
        if param := request.unsupported():
            return Refusal(400, f"{param} is not supported here. Leave it out.", param)
        key = str(uuid.uuid4())
        self.response_buffer[key] = item = ResponseBufferItem(event=asyncio.Event())
        try:
            self.request_queue.put((self.response_queue_id, key, time.monotonic(), request))
            await item.event.wait()
        finally:
            del self.response_buffer[key]
        result, _ = item.response
        return (
            result if isinstance(result, Reply | Refusal) else Refusal(500, "See the server's log.")
        )


class _Api(LitAPI):
    def __init__(
        self, run: str, overrides: Mapping[str, Any], teams: Sequence[str], key: str | None
    ) -> None:
        super().__init__(_BATCH_SIZE, _BATCH_SECONDS, spec=_Spec(teams))
        self._run, self._overrides, self._key = run, overrides, key

    def authorize(self, http: Request) -> None:
        given = http.headers.get("Authorization", "").removeprefix("Bearer ")
        if self._key and not hmac.compare_digest(given.encode(), self._key.encode()):
            raise HTTPException(401, "The API key is missing or wrong.")

    def setup(self, device: str) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C, and stops this.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        atexit.register((stack := ExitStack()).close)
        try:
            self._answerer = stack.enter_context(loaded(self._run, self._overrides))
        except CohortError as error:
            say(f"error: {error}")
            logging.disable()  # LitServe would add a traceback.
            raise

    def decode_request(self, request: Any) -> Any:
        return request

    def predict(self, requests: list[ChatRequest]) -> list[Reply | Refusal]:
        return self._answerer.answer(requests)

    def encode_response(self, output: Any) -> Any:
        return output


def serve(run: str, overrides: Mapping[str, Any], host: str, port: int, key: str | None) -> None:
    """Serve a run folder's last checkpoint, until Ctrl-C or SIGTERM."""
    module, _ = checked(run, overrides)
    check_team_protocols(module.collector, module.validation)
    policies, teams = module.cohort.local_policies.values(), list(module.teams)
    if names := sorted({x for p in policies for x in prefix_columns(p.settings.answer_prefix)}):
        example = ", ".join(f'"{name}": ...' for name in names)
        say(f'An answer_prefix reads other columns, so each request needs "fields": {{{example}}}')
    max_bytes = (20 if any(policy.source.has_vision for policy in policies) else 1) * 2**20
    try:
        socket.create_server((host, port)).close()
    except OSError as error:
        raise CohortError(
            f"Cannot listen on port {port}: {error.strerror}. Pick another."
        ) from None
    api = _Api(run, overrides, teams, key)
    ready = f"Serving {', '.join(teams)} at http://{host}:{port}/v1"
    threading.Thread(target=_announce, args=(port, ready), daemon=True).start()
    # The worker picks its device from the recipe, as `predict` does.
    server = LitServer(
        api, "cpu", 1, timeout=False, max_payload_size=max_bytes, disable_openapi_url=True
    )
    server.app.add_exception_handler(HTTPException, _on_http_error)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        server.run(host, port, log_level="warning", generate_client_file=False)
    except (RuntimeError, EOFError, ConnectionError):
        raise CohortError("The process that holds the models has ended.") from None


def _stop(*_: object) -> None:
    """Raise the KeyboardInterrupt on which LitServe ends its workers. A worker just exits."""
    logging.disable()  # LitServe's monitor thread would log a traceback as the workers end.
    raise SystemExit if multiprocessing.parent_process() else KeyboardInterrupt


def _announce(port: int, message: str) -> None:
    """LitServe listens only once the models are loaded, and has no hook for that moment."""
    while True:
        time.sleep(0.2)
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return say(message)


async def _on_http_error(_: Request, error: Any) -> Response:
    code = {401: "invalid_api_key", 413: "request_too_large"}.get(error.status_code)
    return _refused(Refusal(error.status_code, error.detail, code=code))


def _refused(refusal: Refusal) -> Response:
    return JSONResponse(refusal.body(), refusal.status)
