"""Ask OpenAI-compatible servers for replies."""

import asyncio
import os
from collections.abc import Sequence
from typing import Any

from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.core.images import as_png, data_url, open_image
from lightning_cohort.policies.conversation import conversation
from lightning_cohort.policies.speaker import ServedPolicy
from lightning_cohort.records import Message, Request, Turn
from lightning_cohort.rollout.pending import for_api


def served_turns(policy: ServedPolicy, request: Request) -> list[Turn]:
    """Turns that still lack their reply. The server applies the chat template, unseen."""
    require(
        not (request.answer_prefix or request.offsets),
        f"{policy.recipe_key}: the method or task asks for an answer prefix or for token offsets, "
        "which a model behind `api` cannot give. Load that model instead.",
    )
    prompt = "\n\n".join(f"{m['role']}: {m['content']}" for m in _conversation(policy, request))
    return [
        Turn(
            policy.name,
            request.demonstration or "",
            role=request.role,
            group=request.group,
            prompt=prompt,
            demonstration=request.demonstration is not None,
            expects_answer=request.expects_answer,
        )
        for _ in range(request.n)
    ]


def _conversation(policy: ServedPolicy, request: Request) -> list[Message]:
    prompt = request.problem.question if request.prompt is None else request.prompt
    return conversation(prompt, request.problem, policy.settings.system_prompt)


def served_messages(policy: ServedPolicy, request: Request) -> list[Message]:
    problem, messages = request.problem, _conversation(policy, request)
    for message in messages:
        if "tool_calls" in message:
            message["tool_calls"] = [*map(for_api, message["tool_calls"])]
    if policy.is_shown_images and problem.images:
        first = next(message for message in messages if message["role"] == "user")
        urls = (data_url(as_png(open_image(image))) for image in problem.images)
        parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        first["content"] = [
            *parts,
            {"type": "text", "text": first["content"].replace("<image>", "")},
        ]
    return messages


def check_server(policy: ServedPolicy) -> None:
    """One short request, which finds a wrong address, key or model before any weights load."""
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_completion_tokens": 16}
    body = {k: v for k, v in (body | policy.settings.api_options).items() if v is not None}
    resolve([ask(policy, [body])])


async def ask(policy: ServedPolicy, bodies: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    """The response to each request. One that fails in the end stops the run.

    Going on without it would change a vote or a score in silence.
    """
    import openai  # It is slow to import.

    settings, slots = policy.settings, asyncio.Semaphore(policy.settings.api_concurrency)
    key = os.environ.get(settings.api_key_env, "").strip()
    client = openai.AsyncOpenAI(
        base_url=settings.api,
        api_key=key or "none",
        max_retries=settings.api_retries,
        timeout=settings.api_timeout,
    )

    async def one(body: dict[str, Any]) -> dict[str, Any]:
        async with slots:
            response = await client.chat.completions.create(
                model=settings.model, messages=body["messages"], extra_body=body
            )
        if not getattr(response, "choices", None) or response.choices[0].message is None:
            raise ValueError(f"it sent no reply, but {str(response)[:200]!r}")
        if (reason := response.choices[0].finish_reason) in ("abort", "error"):
            raise ValueError(f"it gave up on a reply, with the finish_reason '{reason}'")
        return response.to_dict(warnings=False)

    try:
        async with client, asyncio.TaskGroup() as group:
            tasks = [group.create_task(one(body)) for body in bodies]
    except ExceptionGroup as errors:
        message = _explain(policy, errors.exceptions[0], bool(key))
        raise CohortError(message.replace(key, "[the key]") if len(key) > 7 else message) from None
    return [task.result() for task in tasks]


def _explain(policy: ServedPolicy, error: Exception, has_key: bool) -> str:
    import openai

    settings, status = policy.settings, getattr(error, "status_code", None)
    tries = f"{settings.api_retries + 1} tries" if settings.api_retries else "1 try"
    fault, remedy = f"failed ({first_line(error)[:400]})", "Check the server's log."
    if isinstance(error, openai.APITimeoutError):
        fault = f"gave no reply within {settings.api_timeout:g} seconds, in {tries}"
        remedy = "If it is only slow, raise api_timeout or lower api_concurrency."
    elif isinstance(error, openai.APIConnectionError):
        fault, remedy = f"cannot be reached, in {tries}", "Start it, or correct `api`."
    elif status in (401, 403):
        remedy = f"{'Check the key in' if has_key else 'Put its key in'} ${settings.api_key_env}."
    elif status == 404:
        remedy = f"Check that it serves '{settings.model}', and that `api` ends in /v1."
    elif status == 429:
        remedy = "Lower api_concurrency, or raise api_retries."
    elif status == 400:
        remedy = "If it refuses a field, remove that with `api_options: {FIELD: null}`."
    return f"{policy.recipe_key}: the server at {settings.api} {fault}. {remedy}"
