"""Harmony, the format of gpt-oss. A reply is a series of messages, each with a header.

    <|channel|>analysis<|message|>Use the tool.<|end|>
    <|start|>assistant<|channel|>commentary to=functions.add <|constrain|>json<|message|>{"a": 1}

A message with a recipient (`to=`) is a call. The recipient may stand before or after the channel,
which may be any, and the content type is optional. The prompt holds the first `<|start|>assistant`.
"""

import re

_PART = r"<\|(?:channel|constrain)\|>"
# A header begins at the start of the text, after <|start|>, or at its channel.
_BEGINNING = rf"(?:\A(?=(?:assistant)?\s*(?:to=|{_PART}))|(?<=<\|start\|>)|(?={_PART}))"
# The bound keeps a search linear in a reply that repeats these tokens.
_WORDS = rf"(?:[^<]|{_PART}){{0,300}}?"
_TO = r"\bto=(?!(?:assistant|user|all)[\s<])"
_OPENING = r"(?:assistant)?\s*(?:(?:to?)?\Z|to=|<\|)"  # What the first header may begin as

REST_OF_HEADER = rf"{_WORDS}<\|message\|>"
HEADER = _BEGINNING + REST_OF_HEADER
BEFORE_RECIPIENT = rf"{_BEGINNING}(?={REST_OF_HEADER}){_WORDS}{_TO}"
BETWEEN_MESSAGES = r"<\|end\|>\s*<\|start\|>"


def before_open_header(text: str) -> str:
    """A growing text, up to any header or break between messages that is not yet complete."""
    done, mark, body = text.rpartition("<|message|>")
    if not mark and ("assistant".startswith(text) or re.match(_OPENING, text)):
        return ""
    return done + mark + body.partition("<|")[0]


def opens_call(header: str) -> bool:
    return bool(re.search(_TO, header))


def opens_thinking(header: str) -> bool:
    """A call counts too, so that its arguments are never read as the reply's answer."""
    return opens_call(header) or bool(re.search(r"<\|channel\|>\s*analysis", header))
