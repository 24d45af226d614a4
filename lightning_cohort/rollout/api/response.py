"""Read a chat completion, and discard the text of a reply that is broken or was filtered."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

_FINISHED = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_AT_LIMIT = ("length", "max_tokens", "model_length")
_SERVER_FAULTS = ("", "abort", "error", "insufficient_system_resource")
# A reasoning model must be sent these again, with the results of its tool calls.
_ECHOED = ("extra_content", "reasoning_content", "reasoning_details", "thinking_blocks")


class BrokenResponse(Exception):
    """The server failed, though its HTTP status did not say so."""


@dataclass(frozen=True)
class Response:
    """One message from a server.

    Attributes:
        echoed: Fields of the message that the next request must repeat.
        tokens: The number of tokens generated, with any thinking. 0 if the server does not say.
        is_cut: Whether the message ended before the model had finished.
        fault: Why the message was discarded, if it was.
        error: The server's error message, if it refused the request because of its text.
        temperature: The sampling temperature. A request that names none gets the API's default.
    """

    text: str = ""
    thought: str = ""
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    echoed: dict[str, Any] = field(default_factory=dict)
    tokens: int = 0
    is_cut: bool = False
    fault: str = ""
    error: str = ""
    temperature: float = 1.0

    def cut_to(self, limit: int) -> "Response":
        """Truncate to about `limit` tokens, estimated from the number of characters."""
        kept = (len(self.thought) + len(self.text)) * limit // self.tokens
        text = self.text[: max(0, kept - len(self.thought))]
        return Response(text, self.thought[:kept], tokens=limit, is_cut=True)


def read_response(content: bytes) -> Response:
    try:
        return _read(json.loads(content))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        sent = content.decode(errors="replace")
        raise BrokenResponse(f"it sent no reply, but {sent!r}") from None


def _read(whole: dict[str, Any]) -> Response:
    choice = whole["choices"][0]
    message = choice["message"]
    calls = [_call(each) for each in message.get("tool_calls") or ()]
    reason = (choice.get("finish_reason") or ("tool_calls" if calls else "")).lower()
    if error := whole.get("error") or choice.get("error"):
        raise BrokenResponse(f"it gave up on a reply, with the error {error}")
    if reason in _SERVER_FAULTS:
        raise BrokenResponse(f"it gave up on a reply, with the finish_reason {reason or 'null'}")
    response = Response(
        _text(message.get("content")),
        _text(message.get("reasoning_content") or message.get("reasoning")),
        calls,
        {name: message[name] for name in _ECHOED if message.get(name)},
        int((whole.get("usage") or {}).get("completion_tokens") or 0),
        is_cut=reason in _AT_LIMIT,
    )
    if reason not in _FINISHED + _AT_LIMIT:
        return Response(is_cut=True, fault=f"a reply with the finish_reason {reason!r}")
    if message.get("refusal"):
        return Response(fault="a refusal")
    if re.search("[\ud800-\udfff]", json.dumps(message, ensure_ascii=False)):
        return Response(is_cut=True, fault="a reply with half of a character")
    if not (response.text or response.thought or calls or response.is_cut):
        return Response(fault="an empty reply")
    return response


def _text(content: Any) -> str:
    """A message's content is text, or a list of parts."""
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(part["text"] for part in content if part.get("type", "text") == "text")


def _call(given: dict[str, Any]) -> dict[str, Any]:
    call = {"id": given.get("id"), "function": dict(given.get("function") or {})}
    return call | {name: given[name] for name in _ECHOED if given.get(name)}
