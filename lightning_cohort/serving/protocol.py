"""OpenAI's chat completions: reading a request, and writing a response or an error."""

import time
import uuid
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from lightning_cohort.core.callables import listed
from lightning_cohort.core.errors import suggest

# Fields that label a request, and have no bearing on its reply
_LABELS = ("user", "metadata", "safety_identifier", "prompt_cache_key")
# Clients send these values unasked. Each asks for what the server does anyway.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(["n", "best_of", "repetition_penalty"], (1,)),
    **dict.fromkeys(["presence_penalty", "frequency_penalty", "min_p", "top_logprobs"], (0,)),
    **dict.fromkeys(["logprobs", "store", "echo"], (False,)),
    **dict.fromkeys(["tools", "functions"], ([],)),
    "tool_choice": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "top_k": (-1, 0),
    "logit_bias": ({},),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "service_tier": ("auto", "default"),
}


@dataclass
class Refusal(Exception):
    status: int
    message: str
    param: str | None = None
    code: str | None = None

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        details = {"message": self.message, "type": kind, "param": self.param, "code": self.code}
        return {"error": details}


class StreamOptions(BaseModel, extra="forbid"):
    include_usage: bool | None = False
    continuous_usage_stats: Literal[False] | None = None
    include_obfuscation: Literal[False] | None = None


class ChatRequest(BaseModel):
    """`fields` are the question's other columns, and `samples` the replies to vote over."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    model: str
    messages: list[dict[str, Any]] = Field(min_length=1)
    temperature: float | None = Field(None, ge=0, le=10)
    top_p: float | None = Field(None, gt=0, le=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    stop: list[Annotated[str, Field(max_length=200)]] = Field([], max_length=16)
    seed: int | None = None
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    fields: dict[str, Any] | None = None
    samples: int | None = Field(None, ge=1, le=64)

    @field_validator("stop", mode="before")
    @classmethod
    def _nonempty_stops(cls, stop: Any) -> Any:
        return [x for x in listed(stop) if x not in (None, "")]

    @field_validator("messages")
    @classmethod
    def _ends_in_a_question(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        last = {key: value for key, value in messages[-1].items() if value is not None}
        if last.get("role") != "user" or not last.get("content"):
            raise ValueError("the last one must be a user's, with some content")
        if unknown := sorted(last.keys() - {"role", "content", "name"}):
            raise ValueError(f"the last one has the key {unknown[0][:99]}, which is not supported")
        return messages

    @property
    def row(self) -> dict[str, Any]:
        """The request as a row of data."""
        given = {name: value for name, value in (self.fields or {}).items() if value is not None}
        return given | {"question": self.messages}

    def until_stop(self, text: str) -> str:
        return text[: min((text.find(x) for x in self.stop if x in text), default=None)]


def read_request(body: bytes) -> ChatRequest:
    """Parse a request. Refuse any field that would be ignored, since that misleads the client."""
    try:
        request = ChatRequest.model_validate_json(body)
    except ValidationError as errors:
        error = errors.errors()[0]
        param = ".".join(map(str, error["loc"])) or None
        fault = error["msg"].removeprefix("Value error, ")
        raise Refusal(400, f"{param or 'The request'}: {fault}.", param) from None
    for name, value in (request.model_extra or {}).items():
        if name not in _LABELS and value not in (None, *_NEUTRAL.get(name, ())):
            param = name[:99]
            fix = "Leave it out." if name in _NEUTRAL else suggest(param, ChatRequest.model_fields)
            raise Refusal(400, f"{param} is not supported here. {fix}", param)
    return request


@dataclass
class Reply:
    """The token counts include every draft and vote. `details` go in the field `cohort`."""

    text: str
    truncated: bool
    prompt_tokens: int
    completion_tokens: int
    details: dict[str, Any]


class Response:
    """The JSON of one request's response: whole, or as the chunks of a stream."""

    def __init__(self, request: ChatRequest) -> None:
        self._request, self._has_begun = request, False
        self._head = {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "created": int(time.time()),
            "model": request.model,
        }

    def whole(self, reply: Reply) -> dict[str, Any]:
        message = {"role": "assistant", "content": self._request.until_stop(reply.text)}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason(reply)}
        rest = {"choices": [choice], "usage": _usage(reply), "cohort": reply.details}
        return self._head | {"object": "chat.completion"} | rest

    def chunk(self, text: str) -> dict[str, Any]:
        delta = {"content": text} if self._has_begun else {"role": "assistant", "content": text}
        self._has_begun = True
        return self._chunk([{"index": 0, "delta": delta, "finish_reason": None}])

    def last_chunks(self, reply: Reply) -> list[dict[str, Any]]:
        choice = {"index": 0, "delta": {}, "finish_reason": self._finish_reason(reply)}
        chunks = [self._chunk([choice]) | {"cohort": reply.details}]
        if self._request.stream_options and self._request.stream_options.include_usage:
            chunks.append(self._chunk([]) | {"usage": _usage(reply)})
        return chunks

    def _chunk(self, choices: list[dict[str, Any]]) -> dict[str, Any]:
        return self._head | {"object": "chat.completion.chunk", "choices": choices}

    def _finish_reason(self, reply: Reply) -> str:
        has_stop = self._request.until_stop(reply.text) != reply.text
        return "length" if reply.truncated and not has_stop else "stop"


def _usage(reply: Reply) -> dict[str, int]:
    return {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": reply.completion_tokens,
        "total_tokens": reply.prompt_tokens + reply.completion_tokens,
    }
