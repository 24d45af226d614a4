"""The ways in which models write a tool call. `ChatTools` picks the one that a template uses."""

import ast
import json
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from lightning_cohort.core.errors import first_line
from lightning_cohort.records import ToolCall

Calls = list[tuple[Any, Any]]
"""Each call's name and arguments."""


class CallFormat(NamedTuple):
    """`opening` is a pattern for what starts a call, and `read` takes the text after it."""

    opening: str
    read: Callable[[str], Calls]

    def parse(self, text: str) -> tuple[str, list[ToolCall]]:
        """The text before the first call, and the calls."""
        before, *pieces = re.split(self.opening, text)
        return before, [call for piece in pieces for call in read_calls(self.read, piece)]


def read_calls(read: Callable[[str], Calls], text: str) -> list[ToolCall]:
    try:
        calls = [
            ToolCall(name, json.loads(given or "{}") if isinstance(given, str) else given)
            for name, given in read(text)
        ]
        if calls and all(isinstance(c.name, str) and isinstance(c.arguments, dict) for c in calls):
            json.dumps([(c.name, c.arguments) for c in calls], ensure_ascii=False).encode()
            return calls
        reason = "it needs a name, and arguments by name"
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        reason = first_line(error)
    return [ToolCall("unknown", error=f"The call cannot be read: {reason}")]


def _json_at_start(text: str) -> Any:
    return json.JSONDecoder(strict=False).raw_decode(text.lstrip())[0]


def _split(pattern: str, text: str) -> tuple[str, ...]:
    if not (match := re.match(pattern, text, re.DOTALL)):
        raise ValueError("it is not in the form that the tools' description shows")
    return match.groups()


def _json_object(text: str) -> Calls:
    """{"name": "add", "arguments": {"a": 1}}, or a list of those"""
    value = _json_at_start(text)
    items = value if isinstance(value, list) else [value]
    return [
        (item.get("name"), item.get("arguments", item.get("parameters", {})))
        for item in items
        if isinstance(item, dict)
    ]


def _name_then_json(text: str) -> Calls:
    """add[ARGS]{"a": 1}, with any marks between the two"""
    name, arguments = _split(r"\s*([\w-]+)[^{]*(.*)", text)
    return [(name, _json_at_start(arguments))]


def _function_tags(text: str) -> Calls:
    """<function=add><parameter=a>1</parameter></function>"""
    name, body = _split(r"\s*<function=([^>]+)>(.*)</function>", text)
    return [(name, dict(re.findall(r"(?s)<parameter=([^>]+)>\n?(.*?)\n?</parameter>", body)))]


def _key_value_tags(text: str) -> Calls:
    """add<arg_key>a</arg_key><arg_value>1</arg_value>"""
    name, body = _split(r"\s*([\w-]+)\s*(<.*)", text)
    pattern = r"(?s)<arg_key>(.*?)</arg_key>\s*<arg_value>(.*?)</arg_value>"
    return [(name, dict(re.findall(pattern, body)))]


def _gemma(text: str) -> Calls:
    """call:add{a:1,unit:<|"|>kg<|"|>}"""
    name, body = _split(r"\s*call:([\w-]+)(.*)", text)
    parts = (
        json.dumps(part) if number % 2 else re.sub(r"(?<=[{,])\s*([\w-]+):", r'"\1":', part)
        for number, part in enumerate(body.split('<|"|>'))
    )
    return [(name, _json_at_start("".join(parts)))]


def _python_calls(text: str) -> Calls:
    """[add(a=1), add(a=2)], or a call on each line"""
    [source] = _split(r"\s*(.*?)(?:<\|tool_call_end\|>|</function_calls>)", text)
    calls: Calls = []
    for line in ast.parse(source).body:
        value = getattr(line, "value", None)
        for call in value.elts if isinstance(value, ast.List) else [value]:
            if not isinstance(call, ast.Call) or call.args:
                raise ValueError("write it as name(argument=value)")
            calls.append((ast.unparse(call.func), {k.arg: _value(k.value) for k in call.keywords}))
    return calls


def _value(node: ast.expr) -> Any:
    try:
        return ast.literal_eval(node)
    except ValueError:  # JSON's true, false and null
        return json.loads(ast.unparse(node).replace("'", '"'))


FORMATS = (
    CallFormat("<tool_call>", _json_object),  # Qwen2.5, Qwen3, Granite 4, SmolLM3
    CallFormat("<tool_call>", _function_tags),  # Qwen3.5, Qwen3-Coder, Nemotron 3
    CallFormat("<tool_call>", _key_value_tags),  # GLM
    CallFormat(r"<\|tool_call>", _gemma),  # Gemma 4
    CallFormat(r"\[TOOL_CALLS\]", _json_object),  # Mistral 7B
    CallFormat(r"\[TOOL_CALLS\]", _name_then_json),  # Later Mistral models
    CallFormat(r"to=functions\.", _name_then_json),  # gpt-oss
    CallFormat(r"<\|tool_call_start\|>|<function_calls>", _python_calls),  # LFM2.5, Olmo 3
    CallFormat(r'\A\s*(?:<\|python_tag\|>)?(?=\{\s*"(?:name|type)")', _json_object),  # Llama 3
)
