"""A request's prompt as chat messages."""

from dataclasses import replace
from typing import TypeVar

from lightning_cohort.records import Request

R = TypeVar("R", bound=Request)


def messages_of(request: Request) -> list[dict[str, str]]:
    given = request.problem.question if request.prompt is None else request.prompt
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def extended(request: R, text: str) -> R:
    """The request with `text` at the end of its last message."""
    if not text:
        return request
    *earlier, last = messages_of(request)
    return replace(request, prompt=[*earlier, last | {"content": last["content"] + text}])
