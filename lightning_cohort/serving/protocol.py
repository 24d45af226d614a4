"""OpenAI's chat completions: reading a request, and writing a response or an error."""

import json
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

# Each may have the value that means "off". Ignoring another would mislead the client.
_UNSUPPORTED = {
    **dict.fromkeys(["tools", "functions", "logprobs", "top_logprobs", "logit_bias"]),
    **{"top_k": -1, "min_p": 0, "repetition_penalty": 1},
    **{"presence_penalty": 0, "frequency_penalty": 0, "n": 1, "response_format": {"type": "text"}},
}


class ChatRequest(BaseModel):
    """`fields` are the question's other columns, and `samples` the replies to vote over."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str
    messages: list[dict[str, Any]] = Field(min_length=1)
    temperature: float | None = Field(None, ge=0, le=10)
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: str | list[str] | None = None
    seed: int | None = None
    stream: bool | None = False
    stream_options: dict[str, Any] | None = None
    fields: dict[str, Any] = {}
    samples: int | None = Field(None, ge=1, le=64)

    def unsupported(self) -> str | None:
        given = self.model_extra or {}
        return next((k for k, off in _UNSUPPORTED.items() if (given.get(k) or off) != off), None)


@dataclass
class Refusal:
    status: int
    message: str
    param: str | None = None
    code: str | None = None

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        details = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return {"error": details}


@dataclass
class Reply:
    """The token counts include every draft and vote. `details` go in the field `cohort`."""

    text: str
    truncated: bool
    prompt_tokens: int
    completion_tokens: int
    details: dict[str, Any]


def completion(request: ChatRequest, reply: Reply) -> dict[str, Any]:
    stops = [request.stop] if isinstance(request.stop, str) else request.stop or []
    end = min((reply.text.find(x) for x in stops if x and x in reply.text), default=None)
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": reply.text[:end]},
        "finish_reason": "length" if reply.truncated and end is None else "stop",
    }
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.model,
        "choices": [choice],
        "usage": {
            "prompt_tokens": reply.prompt_tokens,
            "completion_tokens": reply.completion_tokens,
            "total_tokens": reply.prompt_tokens + reply.completion_tokens,
        },
        "cohort": reply.details,
    }


def events(request: ChatRequest, whole: dict[str, Any]) -> Iterator[str]:
    """A finished completion as server-sent events. A team's reply is known only after its vote."""
    [choice] = whole["choices"]
    head = {key: whole[key] for key in ("id", "created", "model")}
    last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    chunks = [
        {"choices": [{"index": 0, "delta": choice["message"], "finish_reason": None}]},
        {"choices": [last], "cohort": whole["cohort"]},
    ]
    if (request.stream_options or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": whole["usage"]})
    for chunk in chunks:
        yield f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | chunk)}\n\n"
    yield "data: [DONE]\n\n"
