"""Ask OpenAI-compatible servers for replies."""

from functools import cache
from typing import TYPE_CHECKING

from lightning_cohort.core.chats import messages_of
from lightning_cohort.core.errors import require
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.core.images import data_url
from lightning_cohort.policies.conversation import conversation
from lightning_cohort.policies.handle import ServedPolicy
from lightning_cohort.policies.template import Messages
from lightning_cohort.records import Message, Problem, Request, Turn
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.pending import ServedReply, for_api

if TYPE_CHECKING:
    from lightning_cohort.rollout.api.client import Server


@cache
def server_of(policy: ServedPolicy) -> "Server":
    from lightning_cohort.rollout.api.client import Server  # It imports openai, which is slow.

    return Server(policy)


def served_turns(policy: ServedPolicy, request: Request) -> list[Turn]:
    """Empty turns for a request. `Turn.prompt` lacks the server's chat template."""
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
    return conversation(messages_of(request), request.problem, policy.settings.system_prompt)


def served_messages(policy: ServedPolicy, request: Request) -> list[Message]:
    problem, messages = request.problem, _conversation(policy, request)
    _link_calls(messages)
    if policy.is_shown_images and problem.images:
        first = next(message for message in messages if message["role"] == "user")
        images = [{"type": "image_url", "image_url": {"url": data_url(x)}} for x in problem.images]
        text = first["content"].replace("<image>", "")
        first["content"] = [*images, {"type": "text", "text": text}]
    return messages


def _link_calls(messages: list[Message]) -> None:
    """Add the ids that tie each tool result to its call, which a data set's history may lack."""
    ids: list[str] = []
    for place, message in enumerate(messages):
        if calls := message.get("tool_calls"):
            ids = [call.get("id") or f"history_{place}_{n}" for n, call in enumerate(calls)]
            message["tool_calls"] = [
                for_api(call) | {"id": call_id, "type": "function"}
                for call, call_id in zip(calls, ids, strict=True)
            ]
        elif message["role"] == "tool" and ids:
            message.setdefault("tool_call_id", ids.pop(0))


def check_server(policy: ServedPolicy, tools: Messages) -> None:
    """Find a wrong address, key, model or field before any weights load, with one short request.

    The request is built like any other. Its temperature is 0, which judges and validation use and
    some servers refuse.
    """
    request = Request(policy.name, Problem("Hi"))
    reply = ServedReply(
        policy=policy,
        request=request,
        turn=Turn(policy.name),
        messages=served_messages(policy, request),
        sampling=Sampling(temperature=0.0, top_p=1.0),
        tools=tools,
        seed=0,
        max_tokens=16,
    )
    resolve([server_of(policy).greet(reply.body)])
