"""Ask one served policy's server, with retries, and say in words why it failed."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError
from lightning_cohort.policies.speaker import ServedPolicy
from lightning_cohort.rollout.api.fields import Body, Fields, differences, token_limit
from lightning_cohort.rollout.api.keys import key_variable, masked, open_client, origin, read_key
from lightning_cohort.rollout.api.response import BrokenResponse, Response, read_response

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0


class Server:
    """Remembers, for a whole run, which fields the server refuses and what the user was told."""

    def __init__(self, policy: ServedPolicy) -> None:
        self._settings = policy.settings
        self._url = policy.settings.api or ""
        self.name = f"{policy.recipe_key}: the server at {origin(self._url)}"
        self._fields = Fields(policy.settings.api_options)
        self._warnings: set[str] = set()
        self._last_answered = 0.0

    async def ask(self, bodies: Sequence[Body]) -> list[Response]:
        """The response to each request. One that fails in the end stops the run.

        Going on without it would change a vote or a score in silence.
        """
        slots = asyncio.Semaphore(self._settings.api_concurrency)

        async def one(body: Body) -> Response:
            async with slots:
                return await self._retried(client, body)

        try:
            async with open_client(self._settings) as client, asyncio.TaskGroup() as group:
                tasks = [group.create_task(one(body)) for body in bodies]
        except ExceptionGroup as errors:
            raise CohortError(f"{self.name} {self._explain(errors.exceptions[0])}") from None
        return [task.result() for task in tasks]

    async def _retried(self, client: "AsyncOpenAI", body: Body) -> Response:
        """Ask again for a broken or discarded reply. The openai package retries HTTP errors."""
        for attempt in range(self._settings.api_retries):
            try:
                if not (response := await self._fitted(client, body)).fault:
                    return response
            except BrokenResponse:
                await asyncio.sleep(min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE))
        # A filter or the model itself may spoil this reply every time, even after a resume.
        if (response := await self._fitted(client, body)).fault:
            self._warn(f"sent {response.fault}. Such a reply has no answer, and casts no vote")
        return response

    async def _fitted(self, client: "AsyncOpenAI", asked: Body) -> Response:
        """Change the request until the server accepts it and keeps to its token limit."""
        import openai

        body = self._fields.fitted(asked)
        while True:
            try:
                response = read_response(await self._post(client, body))
            except (openai.BadRequestError, openai.UnprocessableEntityError) as error:
                if (changed := self._fields.after_refusal(body, _text_of(error))) is None:
                    raise
            else:
                limit = token_limit(body)
                if limit is None or response.tokens <= limit:
                    break
                if (changed := self._fields.after_overrun(body)) is None:
                    self._warn("writes more than max_new_tokens. Such a reply is cut to that")
                    response = response.cut_to(limit)
                    break
            body = changed
        self._fields.learn(asked, body)
        for difference in differences(asked, body):
            self._warn(difference)
        return replace(response, temperature=float(body.get("temperature", response.temperature)))

    async def _post(self, client: "AsyncOpenAI", body: Body) -> bytes:
        """Wait out a rate limit, for as long as the server has lately answered any request."""
        import openai

        whole = {"model": self._settings.model} | body
        began, pause = time.monotonic(), _FIRST_PAUSE
        while True:
            try:
                content = await client.post("/chat/completions", body=whole, cast_to=bytes)
            except openai.RateLimitError as error:
                waited = time.monotonic() - max(began, self._last_answered)
                left = self._settings.api_rate_limit_wait - waited
                if left <= 0 or _is_out_of_credit(error):
                    raise
                self._warn("limits the rate of requests, so the run waits for it")
                await asyncio.sleep(min(pause, left))
                pause = min(4 * pause, _LONGEST_PAUSE)
            else:
                self._last_answered = time.monotonic()
                return content

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            warn(f"{self.name} {self._shown(text)}.")

    def _shown(self, text: str) -> str:
        """One line. Secrets are masked before it is shortened, which could leave half of one."""
        key = read_key(key_variable(self._settings))
        return " ".join(masked(text, self._url, key).split())[:400]

    def _explain(self, error: Exception) -> str:
        import openai

        settings = self._settings
        tries = f"{settings.api_retries + 1} tries" if settings.api_retries else "1 try"
        if isinstance(error, openai.APITimeoutError):
            return (
                f"gave no reply within {settings.api_timeout:g} seconds, in {tries}. If it is "
                "only slow, raise api_timeout or lower api_concurrency."
            )
        if isinstance(error, openai.APIConnectionError):
            return f"cannot be reached, in {tries}. Start it, or correct `api`."
        return f"failed ({self._shown(_text_of(error))}). {self._remedy(error)}"

    def _remedy(self, error: Exception) -> str:
        status, variable = getattr(error, "status_code", None), key_variable(self._settings)
        # Gemini answers a missing key with a 400.
        if status in (401, 403) or (status == 400 and "api key" in _text_of(error).lower()):
            if variable is None:
                return "It was sent no key. Set api_key_env to the variable that holds its key."
            return f"{'Check the key in' if read_key(variable) else 'Put its key in'} ${variable}."
        if status == 404:
            return f"Check that it serves '{self._settings.model}', and that `api` ends in /v1."
        if _is_out_of_credit(error):
            return "Add credit to the key's account."
        if status == 429:
            return "Lower api_concurrency, or raise api_rate_limit_wait."
        if status in (400, 422):
            return "If it refuses a field, remove that with `api_options: {FIELD: null}`."
        return "Check the server's log."


def _text_of(error: Exception) -> str:
    """The openai package's own message leaves out a body that is not in OpenAI's form."""
    import openai

    if isinstance(error, openai.APIStatusError):
        return f"{error.status_code}: {error.body}"
    return str(error) or type(error).__name__


def _is_out_of_credit(error: Exception) -> bool:
    return getattr(error, "code", None) == "insufficient_quota"
