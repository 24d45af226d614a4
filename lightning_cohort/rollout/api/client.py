"""Send a served policy's requests to its server, with retries, and explain any failure."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

import openai

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.policies.handle import ServedPolicy
from lightning_cohort.rollout.api.errors import (
    FILTERED,
    MALFORMED_CALL,
    is_out_of_credit,
    is_transient,
    retry_after,
    text_of,
)
from lightning_cohort.rollout.api.fields import FULL_CONTEXT, Body, Fields, differences, token_limit
from lightning_cohort.rollout.api.keys import (
    key_variable,
    open_client,
    origin,
    read_key,
    without_credentials,
)
from lightning_cohort.rollout.api.response import Response, read_response

_FIRST_PAUSE, _LONGEST_PAUSE = 0.5, 60.0
_MOST_DISCARDED = 64


class Server:
    """Remembers, for a whole run, which fields the server refuses and what the user was told."""

    def __init__(self, policy: ServedPolicy) -> None:
        self._settings = policy.settings
        self._url = policy.settings.api or ""
        self.name = f"{policy.recipe_key}: the server at {origin(self._url)}"
        self._fields = Fields(policy.settings.api_options)
        self._warnings: set[str] = set()
        self._last_answered = 0.0
        self._has_accepted = False
        self._discarded_in_a_row = 0

    async def greet(self, body: Body) -> None:
        """Send the start-up request, which holds none of the run's text."""
        [response] = await self._ask_all([body])
        require(
            not (response.error or (response.fault and response.is_cut)),
            f"{self.name} answers even 'Hi' with {self._describe(response)}. Check the server's "
            "log, and the policy's system_prompt and api_options.",
        )

    async def ask(self, bodies: Sequence[Body]) -> list[Response]:
        """The response to each request. A refused prompt stops the run only if all are refused."""
        responses = await self._ask_all(bodies)
        self._has_accepted |= any(not response.error for response in responses)
        if responses and not self._has_accepted:
            raise CohortError(
                f"{self.name} has answered every request with {self._describe(responses[0])}. "
                "Change the prompts, the rubric or the tools, or use another model."
            )
        for response in responses:
            if response.fault:
                self._discarded_in_a_row += 1
            elif not response.tool_calls:
                self._discarded_in_a_row = 0
        if self._discarded_in_a_row >= _MOST_DISCARDED:
            last = next(response for response in reversed(responses) if response.fault)
            count, self._discarded_in_a_row = self._discarded_in_a_row, 0
            raise CohortError(
                f"{self.name} has sent no usable reply to the last {count} requests, the last "
                f"being {self._describe(last)}. Check the server's log and the transcripts."
            )
        return responses

    async def _ask_all(self, bodies: Sequence[Body]) -> list[Response]:
        """Send requests concurrently. A server failure stops the run, since it would skew votes."""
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

    async def _retried(self, client: openai.AsyncOpenAI, body: Body) -> Response:
        """Ask again after a failure or a discarded reply.

        A rate limit uses up no retry. It is waited out while the server still answers any request.
        """
        retries, pause = self._settings.api_retries, _FIRST_PAUSE
        began = time.monotonic()
        while True:
            try:
                response = await self._within_limit(client, body)
            except openai.RateLimitError as error:
                waited = time.monotonic() - max(began, self._last_answered)
                left = self._settings.api_rate_limit_wait - waited
                if left <= 0 or is_out_of_credit(error):
                    raise
                self._warn("limits the rate of requests, so the run waits for it")
                await asyncio.sleep(min(retry_after(error) or pause, left))
            except Exception as error:
                if not (retries and is_transient(error)):
                    raise
                await asyncio.sleep(min(retry_after(error) or pause, _LONGEST_PAUSE))
                retries, began = retries - 1, time.monotonic()
            else:
                if not (retries and response.fault):
                    break
                retries -= 1
            pause = min(2 * pause, _LONGEST_PAUSE)
        if response.fault:  # Do not stop the run: a resumed one might get the same reply.
            self._warn(f"sent {response.fault}. Such a reply has no answer, and casts no vote")
        return response

    async def _within_limit(self, client: openai.AsyncOpenAI, asked: Body) -> Response:
        """If the server ignores the token limit, try its old name, or else cut the reply."""
        body, response = await self._accepted(client, self._fields.fitted(asked))
        ignores_limit = _exceeded_limit(response, body) and not response.is_cut
        if ignores_limit and (renamed := self._fields.after_overrun(body)):
            try:
                body, response = renamed, await self._post(client, renamed)
            except (openai.BadRequestError, openai.UnprocessableEntityError):
                self._fields.refuses_old_limit = True
        if limit := _exceeded_limit(response, body):
            self._warn("writes more than max_new_tokens. Such a reply is cut to that")
            response = response.cut_to(limit)
        if not response.error:
            self._fields.learn(asked, body)
            for difference in differences(asked, body):
                self._warn(difference)
        return replace(response, temperature=float(body.get("temperature", response.temperature)))

    async def _accepted(self, client: openai.AsyncOpenAI, body: Body) -> tuple[Body, Response]:
        """Change the request until the server accepts it, or refuses the text in it."""
        while True:
            try:
                return body, await self._post(client, body)
            except openai.APIStatusError as error:
                text = text_of(error)
                # Check these two first: they may quote a prompt that contains a field's name.
                if error.status_code in (400, 422) and FILTERED.search(text):
                    return body, Response(fault="a content filter's error", error=text)
                if MALFORMED_CALL.search(text):
                    return body, Response(fault="an error for a malformed tool call", error=text)
                if error.status_code not in (400, 422):
                    raise
                if changed := self._fields.after_refusal(body, text):
                    body = changed
                elif FULL_CONTEXT.search(text):
                    fault = "an error for a full context"
                    return body, Response(is_cut=True, fault=fault, error=text)
                else:
                    raise

    async def _post(self, client: openai.AsyncOpenAI, body: Body) -> Response:
        whole = {"model": self._settings.model} | body
        content = await client.post("/chat/completions", body=whole, cast_to=bytes)
        self._last_answered = time.monotonic()
        return read_response(content)

    def _describe(self, response: Response) -> str:
        words = f" ({self._shown(response.error)})" if response.error else ""
        return self._shown(response.fault) + words

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            warn(f"{self.name} {self._shown(text)}.")

    def _shown(self, text: str) -> str:
        """`text` as one short line. Secrets are hidden first, so that no cut leaves half of one."""
        key = read_key(key_variable(self._settings))
        return " ".join(without_credentials(text, self._url, key).split())[:400]

    def _explain(self, error: Exception) -> str:
        settings = self._settings
        tries = f"{settings.api_retries + 1} tries" if settings.api_retries else "1 try"
        if isinstance(error, openai.APITimeoutError):
            return (
                f"gave no reply within {settings.api_timeout:g} seconds, in {tries}. If it is "
                "only slow, raise api_timeout or lower api_concurrency."
            )
        if isinstance(error, openai.APIConnectionError):
            return f"cannot be reached, in {tries}. Start it, or correct `api`."
        return f"failed ({self._shown(text_of(error))}). {self._remedy(error)}"

    def _remedy(self, error: Exception) -> str:
        status, variable = getattr(error, "status_code", None), key_variable(self._settings)
        # Gemini answers a missing key with a 400.
        if status in (401, 403) or (status == 400 and "api key" in text_of(error).lower()):
            if variable is None:
                return "It was sent no key. Set api_key_env to the variable that holds its key."
            return f"{'Check the key in' if read_key(variable) else 'Put its key in'} ${variable}."
        if status == 404:
            return f"Check that it serves '{self._settings.model}', and that `api` ends in /v1."
        if is_out_of_credit(error):
            return "Add credit to the key's account."
        if status == 429:
            return "Lower api_concurrency, or raise api_rate_limit_wait."
        if status in (400, 422):
            return "If it refuses a field, remove that with `api_options: {FIELD: null}`."
        return "Check the server's log."


def _exceeded_limit(response: Response, body: Body) -> int | None:
    limit = token_limit(body)
    return limit if limit and response.tokens > limit else None
