"""Keep secrets, and values from the environment, out of everything that a run writes.

Reading a recipe registers the `${oc.env:NAME}` interpolations in it for the whole process. Each
writer then passes its data through `masked`, which puts the interpolations back.
"""

import os
import re
from collections.abc import Callable
from typing import Any

from lightning_cohort.core.describe import map_text, not_stored
from lightning_cohort.core.hashing import fingerprint

SECRET = not_stored("a secret")
"""Stands for a secret that was given as plain text."""
FROM_ENVIRONMENT = "${oc.env:"

_VARIABLE = re.compile(r"oc\.env:\s*['\"]?(\w+)")
_INTERPOLATION = re.compile(r"\$\{oc\.env:\s*['\"]?(\w+)[^{}]*\}")
_DISTINCTIVE = 8  # A value of this many characters is replaced wherever it occurs.
_SECRET_NAME = re.compile(
    r"(api_?keys?|secrets?|pass(word|wd|phrase)|credentials?|authorization|cookies?)(?![a-z])"
    r"|(^|_)((auth|access|api|hf)?token|key|auth|bearer|pwd|pass|pat|dsn)(_?\d+)?$"
)
_HARMLESS_NAME = re.compile(
    r"_(env|var|file|path|dir|column|name|length)$"
    r"|(^|_)(bos|eos|eot|pad|unk|sep|cls|mask|stop|start|end|think|image|special)_token$"
    r"|(^|_)(answer|label|target|question|prompt|text|input|output|column|field|sort|group|state"
    r"|cache|metric|score|reward|data|solution|id)_key$"
)
_SECRET_TEXT = re.compile(
    r"(?i)bearer \S{8,}|\S+://(\S*:[^/\s]*@\S+|\S+[?&][\w-]*(key|token|secret|sig\w*)=\S+)"
)
_SPECIAL_TOKEN = re.compile(r"<.*>|\[\w+\]")
# The keys under these are names of the user's models, data sets and columns.
_NAMED_FREELY = ("policies", "assistants", "benchmarks", "columns", "filter")

_typed: dict[tuple[str, str], str] = {}  # By its key and its resolved text, a setting as typed
_variables: dict[str, str] = {}  # By its value, the name of a variable
_settings: set[str] = set()  # The variables that were given to a key which is no secret


def is_secret_name(name: str) -> bool:
    """Whether an argument, header or variable is named like `api_key`, `X-Token` or `password`."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def register_environment(recipe: Any) -> None:
    """Note what a recipe takes from the environment, before its interpolations are resolved."""

    def register(key: str, value: Any, is_secret: bool) -> None:
        names = [name for name in _VARIABLE.findall(str(value)) if os.environ.get(name)]
        for name in names:
            _variables[os.environ[name]] = name
            if not (is_secret or is_secret_name(name)):
                _settings.add(name)
        if names:
            resolved = _INTERPOLATION.sub(lambda m: os.environ.get(m[1], m[0]), value)
            _typed[key, resolved] = value

    _map_values(recipe, register)


def move_to_environment(recipe: Any) -> None:
    """Put a recipe's plain-text secrets in variables, which a child process inherits."""

    def move(key: str, value: Any, is_secret: bool) -> None:
        if is_secret and _stored(key, value, is_secret) == SECRET:
            name = f"COHORT_SECRET_{sum('COHORT_SECRET_' in text for text in _typed.values()) + 1}"
            os.environ[name] = str(value)
            register_environment({key: f"{FROM_ENVIRONMENT}{name}}}"})

    _map_values(recipe, move)


def masked(value: Any, key: str = "") -> Any:
    """Nested dicts and lists as they may be stored. `key` is the name that `value` stands under."""
    return _map_values(value, _stored, key)


def masked_texts(value: Any) -> Any:
    """Free text, such as a message or a transcript, with the environment's values taken out."""
    found = sorted((text for text in _variables if len(text) >= _DISTINCTIVE), key=len)
    if not found:
        return value
    pattern = re.compile("|".join([_INTERPOLATION.pattern, *map(re.escape, reversed(found))]))

    def interpolation(match: re.Match[str]) -> str:
        return match[0] if match[1] else f"{FROM_ENVIRONMENT}{_variables[match[0]]}}}"

    return map_text(value, lambda text: pattern.sub(interpolation, text))


def without_secrets(value: Any, key: str = "") -> Any:
    """A mark in place of each secret that is given as plain text."""

    def mark(_: str, item: Any, is_secret: bool) -> Any:
        return SECRET if is_secret and FROM_ENVIRONMENT not in str(item) else item

    return _map_values(value, mark, key)


def comparable(value: Any, key: str) -> Any:
    """A setting that may be stored, and that still differs when a variable's value does."""
    plain = without_secrets(value, key)
    stored = masked(plain, key)
    return plain if stored == plain else f"{stored} #{fingerprint(plain)[:8]}"


def environment_fingerprints(stored: Any) -> dict[str, str]:
    """A hash of each variable that a masked recipe names. Secrets are left out."""
    names = sorted(_settings.intersection(variables_in(stored), os.environ))
    return {name: fingerprint(os.environ[name])[:8] for name in names}


def variables_in(stored: Any) -> set[str]:
    return set(_VARIABLE.findall(str(stored)))


def _stored(key: str, value: Any, is_secret: bool) -> Any:
    """A number such as a seed or a rate stays, since runs are compared by it."""
    text = str(value)
    is_long_number = type(value) is int and len(text) >= _DISTINCTIVE and key != "seed_everything"
    if is_secret or isinstance(value, str) or is_long_number:
        if (key, text) in _typed:
            return _typed[key, text]
        if FROM_ENVIRONMENT in (replaced := masked_texts(text)):
            return replaced
    return SECRET if is_secret else value


def _map_values(
    value: Any, change: Callable[[str, Any, bool], Any], key: str = "", in_secret: bool = False
) -> Any:
    """Call `change` with each value's key, the value, and whether that value is a secret."""
    if isinstance(value, dict):
        in_secret = (in_secret or is_secret_name(key)) and "class_path" not in value
        return {
            name: _map_values(item, change, "" if key in _NAMED_FREELY else str(name), in_secret)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_map_values(item, change, key, in_secret) for item in value]
    is_named = in_secret or is_secret_name(key)
    if isinstance(value, str):
        is_secret = is_named and value and not _SPECIAL_TOKEN.fullmatch(value)
        return change(key, value, bool(is_secret or _SECRET_TEXT.fullmatch(value)))
    return change(key, value, is_named and type(value) is int and value > 999)
