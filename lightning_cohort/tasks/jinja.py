"""Write Jinja source for a chat template, in which a user's text stays text."""

import json
import keyword
import re
from collections.abc import Iterable
from typing import Any

# What Jinja, `apply_chat_template`, the `trained` template and a card's snippet already use
_TAKEN = re.compile(
    r"true|false|none|self|loop|range|dict|namespace|cycler|joiner|lipsum|raise_exception"
    r"|strftime_now|messages|conversation|tools|documents|chat_template|tokenize|padding"
    r"|truncation|max_length|add_generation_prompt|question|image_count|as_written|with_prefix"
    r"|earlier|trained_\w*|(bos|eos|unk|sep|pad|cls|mask)_token"
)


def literal(value: Any) -> str:
    """An expression for plain data."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(literal, value)) + "]"
    return "none" if value is None else json.dumps(value, ensure_ascii=False)


def joined(expressions: Iterable[str]) -> str:
    """An expression for the values' texts, one after the other."""
    return " ~ ".join(['""', *(each for each in expressions if each != '""')])


def argument_name(column: str) -> str:
    """The template argument for a column: its name, or `column_` and that if the name is taken."""
    name = re.sub(r"\W", "_", column, flags=re.ASCII)
    is_free = name.isidentifier() and not (keyword.iskeyword(name) or _TAKEN.fullmatch(name))
    return name if is_free else f"column_{name}"


def required(column: str) -> str:
    """An expression for a column's value, which fails if the caller left it out."""
    name = argument_name(column)
    message = f"The prompt needs the column '{column}'. Pass it as the template argument {name}."
    return f"({name} if {name} is defined else {failure(message)})"


def failure(message: str) -> str:
    return f"raise_exception({literal(message)})"


def embedded(template: str) -> str:
    """A whole template as a part of another, where it renders as it would alone."""
    # Jinja drops a template's last line break, and the white space before a block's tag.
    return "{# #}\n" + re.sub(r"\r?\n\Z", "", template) + "{{ '' }}"
