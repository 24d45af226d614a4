"""A request's prompt as chat messages."""

from dataclasses import replace
from typing import TypeVar

from lightning_cohort.records import Request

R = TypeVar("R", bound=Request)
Chat = list[dict[str, str]]


def user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def assistant(text: str) -> dict[str, str]:
    return {"role": "assistant", "content": text}


def messages_of(request: Request) -> Chat:
    given = request.problem.question if request.prompt is None else request.prompt
    return [user(given)] if isinstance(given, str) else given


def extended(request: R, text: str) -> R:
    """The request with `text` at the end of its last message."""
    if not text:
        return request
    *earlier, last = messages_of(request)
    return replace(request, prompt=[*earlier, last | {"content": last["content"] + text}])
