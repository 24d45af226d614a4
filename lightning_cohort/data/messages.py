"""Convert the chat messages of TRL's, verl's and OpenAI's data to what chat templates take."""

import json
from contextlib import suppress
from itertools import takewhile
from typing import Any

from lightning_cohort.core.describe import map_text
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.data.cells import as_text, require_shallow
from lightning_cohort.data.typed_values import AsTyped, with_values
from lightning_cohort.records import Message
from lightning_cohort.tasks.replies import THINK_CLOSE, THINK_OPEN

_ROLES = ("system", "developer", "user", "assistant", "tool", "function")
_OPENAI_ROLES = {"developer": "system", "function": "tool"}
_REASONING = ("reasoning_content", "reasoning", "thinking")


def is_chat(cell: Any) -> bool:
    return isinstance(cell, list) and bool(cell) and all(isinstance(x, dict) for x in cell)


def last_role(cell: Any) -> Any:
    """The role of a chat's last message. None for any other cell."""
    last = cell[-1] if isinstance(cell, list) and cell else None
    return last.get("role") if isinstance(last, dict) else None


def from_chat(value: Any, where: str, column: str) -> tuple[Any, str | None, list[Message]]:
    """Split a chat into question, system message and history. Any other cell is the question."""
    if not is_chat(value):
        return value, None, []
    *earlier, last = value
    system, history = split_system(as_history(earlier, where, column))
    require(
        last.get("role") == "user",
        f"{where} ends with the role {last.get('role')} under '{column}'. A prompt ends with a "
        "user message, which the policy then answers. Remove what follows that.",
    )
    return _content(last.get("content"), where, column), system, history


def split_reply(cell: Any) -> tuple[Any, list[Any]]:
    """Split a finished chat after its last user message. Any other cell has no reply."""
    if not is_chat(cell) or last_role(cell) != "assistant":
        return cell, []
    asked = [n for n, message in enumerate(cell, 1) if message.get("role") == "user"]
    return (cell[: asked[-1]], cell[asked[-1] :]) if asked else (cell, [])


def reply_text(messages: Any, where: str, column: str) -> str:
    """The text of one assistant message, after its reasoning if it has that in a field."""
    reply, *others = as_history(messages, where, column)
    require(
        reply["role"] == "assistant" and not others and "tool_calls" not in reply,
        f"{where} needs one assistant message with no tool calls as its completion, after the "
        "last user message. Correct or remove the row.",
    )
    require(
        with_values(messages[0].get("weight")) != 0,
        f"{where} ends with a reply of weight 0, and only the last reply is trained on. End the "
        "chat with a reply to learn, or remove the row.",
    )
    thought = as_text(next(filter(None, map(reply.get, _REASONING)), None), where, column)
    text = str(reply["content"])
    return f"{THINK_OPEN}\n{thought}\n{THINK_CLOSE}\n\n{text}" if thought and text else text


def split_system(messages: list[Message]) -> tuple[str | None, list[Message]]:
    """Return the opening system messages joined into one text, and the remaining messages."""
    opening = [m["content"] for m in takewhile(lambda m: m["role"] == "system", messages)]
    return "\n\n".join(filter(None, opening)) or None, messages[len(opening) :]


def history_messages(cell: Any) -> list[Any] | None:
    """Read a list of messages, or of Alpaca's [question, reply] pairs. None for any other cell."""
    if is_chat(cell) and all("role" in message for message in cell):
        return list(cell)
    if isinstance(cell, list) and all(map(_is_exchange, cell)):
        return [
            {"role": role, "content": text}
            for pair in cell
            for role, text in zip(("user", "assistant"), pair, strict=True)
        ]
    return None


def as_history(messages: Any, where: str, column: str) -> list[Message]:
    return [_message(message, where, column) for message in messages]


def _is_exchange(item: Any) -> bool:
    return isinstance(item, list) and [type(x) for x in with_values(item)] == [str, str]


def _message(given: Any, where: str, column: str) -> Message:
    require(
        isinstance(given, dict) and given.get("role") in _ROLES,
        f"{where} has the message {str(given)[:60]} under '{column}'. Each needs a "
        f"`content`, and a `role` that is one of {', '.join(_ROLES)}.",
    )
    # Arrow gives each message every key that any has, with None where it had none.
    message = {key: value for key, value in given.items() if value is not None}
    message["role"] = _OPENAI_ROLES.get(given["role"], given["role"])
    message["content"] = as_text(_content(given.get("content"), where, column), where, column) or ""
    calls = _parsed(message.pop("tool_calls", None) or message.pop("function_call", None))
    if calls:
        calls = calls if isinstance(calls, list) else [calls]
        message["tool_calls"] = [_tool_call(call, where, column) for call in calls]
    return map_text(message, str, AsTyped)


def _tool_call(call: Any, where: str, column: str) -> dict[str, Any]:
    """A call with parsed arguments. A template would show OpenAI's JSON text as a quoted string."""
    if isinstance(call, dict) and "function" not in call:
        call = {"type": "function", "function": call}
    function = call["function"] if isinstance(call, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise CohortError(
            f"{where} has the tool call {str(call)[:60]} under '{column}'. Write it like "
            '{"type": "function", "function": {"name": "add", "arguments": {"a": 1}}}.'
        )
    given = with_values(function.get("arguments") or {})
    arguments = _parsed(given)
    if not isinstance(arguments, dict):  # Malformed arguments stay as the model wrote them.
        arguments = given
    call = call | {"function": function | {"arguments": arguments}}
    require_shallow(call, where)
    as_text(json.dumps(call, ensure_ascii=False, default=str), where, column)  # Checks its escapes.
    return dict(call)


def _parsed(value: Any) -> Any:
    """Parse JSON text, and return anything else unchanged."""
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(value)
    return value


def _content(content: Any, where: str, column: str) -> Any:
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        return "".join(_part(part, where, column) for part in content)
    return content


def _part(part: dict[str, Any], where: str, column: str) -> str:
    kind = str(part.get("type") or "text")
    if "image" in kind:
        return "<image>"
    require(
        "text" in kind,
        f"{where} has a part of the type '{kind[:40]}' under '{column}'. A policy reads only "
        "text and images. Convert or remove that part.",
    )
    return str(part.get("text") or "")
