"""Recognize the secrets among a recipe's settings, by their names or their form."""

import re
from typing import Any

from lightning_cohort.core.describe import not_stored

SECRET = not_stored("a secret")
"""The placeholder that is stored for a secret that was given as plain text."""
FROM_ENVIRONMENT = "${oc.env:"

_SECRET_NAME = re.compile(
    r"(api_?keys?|secrets?|pass(word|wd|phrase)|credentials?|authorization|cookies?)(?![a-z])"
    r"|(^|_)((auth|access|api|hf)?token|(access|private|subscription)_key|auth|bearer|pwd|dsn)"
    r"(_?\d+)?$"
)
_HARMLESS_NAME = re.compile(
    r"_(env|var|file|path|dir|column|name|length)$"
    r"|(^|_)(bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end|think|image|special)_token$"
)
# Under a name such as `sort_key`, a plain word is a setting and anything else may be a secret.
_AMBIGUOUS_NAME = re.compile(r"(^|_)(key|pass|pat)(_?\d+)?$")
_PLAIN_WORD = re.compile(r"[A-Za-z][a-z_. ]{0,19}\d?|.{0,3}")
_NO_SECRET = re.compile(r"<.*>|\[\w+\]|\W*")  # A special token, a separator, or SECRET itself
_SECRET_TEXT = re.compile(
    r"(?i)bearer \S{8,}|\S+://(\S*:[^/\s]*@\S+|\S+[?&][\w-]*(key|token|secret|code|sig\w*)=\S+)"
)
_NAME_AND_VALUE = re.compile(r"([\w-]+)(?:=|: ?)(?:\w+ )?\S{6,}")
# The keys under these are names of the user's models, data sets and columns.
_NAMED_FREELY = ("policies", "assistants", "benchmarks", "columns", "filter", "servers")


def is_secret_name(name: str) -> bool:
    """Whether an argument, header or variable is named like `api_key`, `X-Token` or `password`."""
    words = _words(name)
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def without_secrets(value: Any, key: str = "") -> Any:
    """Replace each plain-text secret in nested dicts and lists with `SECRET`.

    Args:
        key: The recipe key of `value`, without its parents.
    """
    if isinstance(value, dict):
        return {name: without_secrets(value[name], _name_of(name, value, key)) for name in value}
    if isinstance(value, list):
        names = (before if _names_a_secret(before, value) else key for before in ["", *value])
        return [*map(without_secrets, value, names)]
    return SECRET if _is_secret(value, key) else value


def _name_of(name: Any, mapping: dict[Any, Any], parent: str) -> str:
    """The name by which a mapping's entry is judged. All the parts of `credentials` are secret."""
    if parent in _NAMED_FREELY:
        return ""
    if name == "value":  # As in {name: X-Api-Key, value: ...}
        return str(mapping.get("name", parent))
    return parent if is_secret_name(parent) and "class_path" not in mapping else str(name)


def _names_a_secret(item: Any, items: list[Any]) -> bool:
    """Whether the next item is a secret, as after `--api-key` or `Authorization`."""
    is_header = len(items) == 2 and re.fullmatch(r"[A-Z][a-z]+|\w+(-\w+)+", str(item))
    return isinstance(item, str) and bool(is_header or item[:2] == "--") and is_secret_name(item)


def _is_secret(value: Any, key: str) -> bool:
    if not isinstance(value, str):
        return type(value) is int and value > 999 and is_secret_name(key)
    if FROM_ENVIRONMENT in value or _NO_SECRET.fullmatch(value):
        return False
    if is_secret_name(key) or _SECRET_TEXT.fullmatch(value):
        return True
    if (pair := _NAME_AND_VALUE.fullmatch(value)) and is_secret_name(pair[1]):
        return True
    return bool(_AMBIGUOUS_NAME.search(_words(key))) and not _PLAIN_WORD.fullmatch(value)


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
