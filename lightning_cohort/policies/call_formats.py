"""The ways in which models write a tool call. `ChatTools` picks the one that a template uses."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from lightning_cohort.core.errors import first_line
from lightning_cohort.policies import harmony
from lightning_cohort.records import ToolCall

T = TypeVar("T")
Calls = list[tuple[Any, Any]]
"""Each call's name and arguments."""

_MOST_DEPTH = 32
_JSON_CONSTANTS = {"true": True, "false": False, "null": None}
_DOUBLE_QUOTED = r'"(?:\\.|[^"\\])*+"'
_SINGLE_QUOTED = r"'(?:\\.|[^'\\])*+'"
_TRIPLE_QUOTED = r"'{3}(?:\\.|[^\\])*?'{3}|" + r'"{3}(?:\\.|[^\\])*?"{3}'


class UnquotedCall(ToolCall):
    """A call in a format that writes every value as bare text, so that 12 and "12" look alike."""


@dataclass
class _Cursor:
    """A place in a message, which moves as a call is read."""

    text: str
    position: int

    def take_if(self, pattern: str) -> tuple[str, ...] | None:
        if not (match := re.compile(pattern, re.DOTALL).match(self.text, self.position)):
            return None
        self.position = match.end()
        return match.groups()

    def take(self, pattern: str) -> tuple[str, ...]:
        if (groups := self.take_if(pattern)) is None:
            raise ValueError("it is not in the form that the tools' description shows")
        return groups

    def take_pairs(self, pattern: str) -> dict[str, str]:
        pairs = {}
        while pair := self.take_if(pattern):
            pairs[pair[0]] = pair[1]
        return pairs

    def take_json(self) -> Any:
        self.take(r"\s*")
        value, length = json.JSONDecoder(strict=False).raw_decode(self.text[self.position :])
        self.position += length
        return value


class Found(NamedTuple):
    """The calls that one opening starts, and where they lie in the message."""

    start: int
    end: int
    calls: list[ToolCall]


class CallFormat(NamedTuple):
    """`opening` is a pattern for what starts a call, and `read` takes the text after it."""

    opening: str
    read: Callable[[_Cursor], Calls]
    kind: type[ToolCall] = ToolCall

    def parse(self, text: str) -> tuple[str, list[ToolCall]]:
        """The text before the first call, and the calls."""
        found = list(self.find(text))
        before = text[: found[0].start] if found else text
        return before, [call for each in found for call in each.calls]

    def find(self, text: str) -> Iterator[Found]:
        """Find each call in a message, ignoring any opening inside a call's arguments."""
        position = 0
        while opening := re.compile(self.opening).search(text, position):
            cursor = _Cursor(text, opening.end())
            calls = read_calls(self.read, cursor, self.kind)
            end = opening.end() if calls[0].error else cursor.position
            yield Found(opening.start(), end, calls)
            position = max(end, opening.start() + 1)  # Llama's opening may be empty.


def read_calls(
    read: Callable[[T], Calls], source: T, kind: type[ToolCall] = ToolCall
) -> list[ToolCall]:
    """Parse one or more calls. On failure, return one call whose `error` says why."""
    try:
        calls = [kind(_storable(name), _arguments(given)) for name, given in read(source)]
        if calls and all(isinstance(c.name, str) and isinstance(c.arguments, dict) for c in calls):
            return calls
        reason = "it needs a name, and arguments by name"
    except Exception as error:  # Python's parser raises many kinds, even MemoryError.
        reason = first_line(error)
    return [ToolCall("unknown", error=f"The call cannot be read: {reason}")]


def read_value(text: str) -> Any:
    """The value that a text spells, in JSON or as a Python literal. Raises ValueError if none."""
    try:
        try:
            return _storable(json.loads(text, strict=False))
        except json.JSONDecodeError:
            return _storable(_literal(_parse_python(text.strip(), "eval").body))
    except Exception as error:
        raise ValueError(first_line(error)) from None


def _arguments(given: Any) -> Any:
    """Parse a call's arguments, which a server gives as JSON text, or as null for none."""
    if isinstance(given, str):
        given = json.loads(given or "{}", strict=False)
    return {} if given is None else _storable(given)


def _storable(value: Any) -> Any:
    """Plain JSON data, which can be copied and written: no NaN, lone surrogate or deep nesting."""
    value = json.loads(json.dumps(value, allow_nan=False))
    json.dumps(value, ensure_ascii=False).encode()
    level = [value]
    for _ in range(_MOST_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        level = [x for each in nested for x in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise ValueError("its values are nested too deeply")
    return value


def _json_object(cursor: _Cursor) -> Calls:
    """{"name": "add", "arguments": {"a": 1}}, or a list of those"""
    value = cursor.take_json()
    items = value if isinstance(value, list) else [value]
    if not all(isinstance(item, dict) for item in items):
        return []
    return [(item.get("name"), item.get("arguments", item.get("parameters"))) for item in items]


def _name_then_json(cursor: _Cursor) -> Calls:
    """add[ARGS]{"a": 1}, with any marks between the two"""
    [name] = cursor.take(r"\s*+([\w-]++)(?:(?!\[TOOL_CALLS\])[^{])*+")
    return [(name, cursor.take_json())]


def _harmony(cursor: _Cursor) -> Calls:
    """functions.add<|channel|>commentary<|message|>{"a": 1}"""
    [name] = cursor.take(rf"(?:functions\.)?([^\s<]++){harmony.REST_OF_HEADER}")
    if cursor.take_if(r"\s*+<\|call\|>") is not None:
        return [(name, {})]
    return [(name, cursor.take_json())]


def _function_tags(cursor: _Cursor) -> Calls:
    """<function=add><parameter=a>1</parameter></function>"""
    [name] = cursor.take(r"\s*+<function=([^<>]++)>")
    # A value may spell a tag, except where that looks like the next one after a missing end tag.
    next_tag = r"(?<=[\n>])<parameter="
    pair = rf"\s*+<parameter=([^<>]++)>\n?+((?:(?!{next_tag}).)*?)\n?</parameter>"
    arguments = cursor.take_pairs(pair)
    cursor.take(r"\s*+</function>")
    return [(name, arguments)]


def _key_value_tags(cursor: _Cursor) -> Calls:
    """add<arg_key>a</arg_key><arg_value>1</arg_value>"""
    [name] = cursor.take(r"\s*+([\w-]++)")
    next_tag = r"</arg_key>\s*+<arg_value>"
    pair = rf"\s*+<arg_key>([^<]*+){next_tag}((?:(?!{next_tag}).)*?)</arg_value>"
    arguments = cursor.take_pairs(pair)
    cursor.take(r"\s*+<(?!/?arg_)[^<>]*>")
    return [(name, arguments)]


def _gemma(cursor: _Cursor) -> Calls:
    """call:add{a:1,unit:<|"|>kg<|"|>}"""
    [name] = cursor.take(r"\s*+call:([\w-]++)\s*+(?=\{)")
    string, bare_key = r'<\|"\|>(.*?)<\|"\|>', r'([^"<:,{}\[\]]{1,200}+)(?=:)'
    piece = rf"\s*+(?:{string}|{bare_key}|({_DOUBLE_QUOTED}|[\w.+-]++|[^<]))"
    pieces: list[str] = []
    depth = 0
    while depth or not pieces:
        text, key, mark = cursor.take(piece)
        pieces.append(mark or repr(text if key is None else key.strip()))
        depth += (mark == "{") - (mark == "}")
    return [(name, _literal(_parse_python(" ".join(pieces), "eval").body))]


def _python_calls(cursor: _Cursor) -> Calls:
    """[add(a=1), add(a=2)], or a call on each line"""
    closing = r"<\|tool_call_end\|>|</function_calls>"
    piece = rf"{_TRIPLE_QUOTED}|{_DOUBLE_QUOTED}|{_SINGLE_QUOTED}|[^<]"
    [source] = cursor.take(rf"\s*+((?:{piece})*+)(?:{closing})")
    calls: Calls = []
    for line in _parse_python(source, "exec").body:
        value = line.value if isinstance(line, ast.Expr) else None
        written = value.elts if isinstance(value, ast.List) else [value]
        for call in written:
            if not isinstance(call, ast.Call) or call.args:
                raise ValueError("write it as name(argument=value)")
            arguments = {keyword.arg: _literal(keyword.value) for keyword in call.keywords}
            calls.append((ast.unparse(call.func), arguments))
    return calls


def _parse_python(source: str, mode: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # As about the escape in "\d"
        return ast.parse(source.replace("\0", "\\x00"), mode=mode)  # ast refuses a raw NUL.


class _JsonConstants(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_CONSTANTS[node.id]) if node.id in _JSON_CONSTANTS else node


def _literal(node: ast.expr) -> Any:
    """A Python literal, which may hold JSON's true, false and null."""
    try:
        return ast.literal_eval(_JsonConstants().visit(node))
    except ValueError:  # The error has a memory address, which would differ from run to run.
        raise ValueError("each value must be a literal") from None


FORMATS = (
    CallFormat("<tool_call>", _json_object),  # Qwen2.5, Qwen3, Granite 4, SmolLM3
    CallFormat("<tool_call>", _function_tags, UnquotedCall),  # Qwen3.5, Qwen3-Coder, Nemotron 3
    CallFormat("<tool_call>", _key_value_tags, UnquotedCall),  # GLM
    CallFormat(r"<\|tool_call>", _gemma),  # Gemma 4
    CallFormat(r"\[TOOL_CALLS\]", _json_object),  # Mistral 7B
    CallFormat(r"\[TOOL_CALLS\]", _name_then_json),  # Later Mistral models
    CallFormat(harmony.BEFORE_RECIPIENT, _harmony),  # gpt-oss
    CallFormat(r"<\|tool_call_start\|>|<function_calls>", _python_calls),  # LFM2.5, Olmo 3
    CallFormat(r'\A\s*(?:<\|python_tag\|>)?(?=\{\s*"(?:name|type)")', _json_object),  # Llama 3
)
