"""Keep secrets, and values from the environment, out of everything that a run writes.

Reading a recipe registers, for the whole process, which of its keys came from the environment.
Each writer passes its settings through `masked`, which puts the interpolations back.

A path here is a recipe's dotted key, without `init_args` and without the indices of lists.
"""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

from lightning_cohort.core.describe import map_text
from lightning_cohort.core.hashing import fingerprint
from lightning_cohort.core.secrets import FROM_ENVIRONMENT, SECRET, is_secret_name, without_secrets

_VARIABLE = re.compile(r"oc\.env:\s*['\"]?(\w+)")
_LONG_DEFAULT = re.compile(r"(?<=\$\{oc\.env:)(\w+),[^${}]{8,}(?=\})")
_DISTINCTIVE = 8  # A value of this many characters is not found in another text by chance.

_typed: dict[str, dict[str, str]] = defaultdict(dict)  # path -> value as JSON -> interpolation
_variables: dict[str, dict[str, str]] = defaultdict(dict)  # path -> value -> variable's name
_settings: set[str] = set()  # The variables that were given to a key that is not a secret
_moved = count(1)


def register_environment(typed: Any, resolved: Any, path: str = "") -> None:
    """Record what a recipe took from the environment. `typed` is the recipe before resolving."""
    import yaml  # Not at the top, so that `doctor` starts with no package installed

    for place, text, value in _differences(typed, resolved, path):
        if FROM_ENVIRONMENT not in str(text):
            continue
        is_secret = without_secrets(value, place.rpartition(".")[2]) == SECRET
        forms = [value]
        with suppress(yaml.YAMLError, AttributeError, ValueError):  # The parser reads text as YAML.
            forms.append(yaml.safe_load(value))
        forms += [without_secrets(form) for form in forms if isinstance(form, dict | list)]
        for form in forms:
            _typed[place][_as_json(form)] = _LONG_DEFAULT.sub(r"\1", text) if is_secret else text
        for name in variables_in(text):
            if os.environ.get(name):
                _variables[place][os.environ[name]] = name
            if not (is_secret or is_secret_name(name)):
                _settings.add(name)


def move_to_environment(recipe: Any) -> None:
    """Put a recipe's plain-text secrets in variables, which a child process inherits."""
    stored = _with_interpolations(recipe, "", {})
    for path, _, secret in _differences(without_secrets(stored), stored, ""):
        name = f"COHORT_SECRET_{next(_moved)}"
        os.environ[name] = str(secret)
        register_environment(f"{FROM_ENVIRONMENT}{name}}}", str(secret), path)


def without_moved_secrets(stored: Any) -> Any:
    """Replace the variables of `move_to_environment`, whose numbers vary, with `SECRET`."""
    return map_text(stored, lambda text: SECRET if "{oc.env:COHORT_SECRET_" in text else text)


def masked(value: Any, path: str = "") -> Any:
    """The settings under the key `path`, with interpolations put back and secrets removed."""
    return without_secrets(_with_interpolations(value, path, {}), path.rpartition(".")[2])


def masked_texts(value: Any) -> Any:
    """Free text, such as a message or a transcript, with the environment's values taken out.

    The run folder's path is never masked, since messages name the files in it.
    """
    places = (names for path, names in _variables.items() if path != "trainer.default_root_dir")
    return _replaced(value, {text: name for names in places for text, name in names.items()})


def comparable(value: Any, path: str) -> Any:
    """A masked setting, with a hash that changes when a variable's value changes."""
    plain = without_secrets(value, path.rpartition(".")[2])
    stored = masked_texts(_with_interpolations(plain, path, {}))  # A task may derive the setting.
    return plain if stored == plain else f"{stored} #{fingerprint(plain)[:8]}"


def environment_fingerprints(stored: Any) -> dict[str, str]:
    """A hash of each variable that a masked recipe names. Secrets are left out."""
    names = sorted(_settings & variables_in(stored))
    return {name: fingerprint(os.environ.get(name))[:8] for name in names}


def variables_in(stored: Any) -> set[str]:
    return set(_VARIABLE.findall(str(stored)))


def _with_interpolations(value: Any, path: str, variables: Mapping[str, str]) -> Any:
    """Put the interpolations back. `variables` are those given to the parents of `path`."""
    if _is_plain_number(value, path):
        return value
    if path in _typed and (typed := _typed[path].get(_as_json(value))):
        return typed
    variables = {**variables, **_variables.get(path, {})}
    if isinstance(value, dict):
        return {k: _with_interpolations(v, _under(path, k), variables) for k, v in value.items()}
    if isinstance(value, list):
        return [_with_interpolations(item, path, variables) for item in value]
    if str(value) in variables:
        return f"{FROM_ENVIRONMENT}{variables[str(value)]}}}"
    return _replaced(value, variables)


def _is_plain_number(value: Any, path: str) -> bool:
    """Whether a value is a number to store unmasked, such as a seed, and not a PIN."""
    if type(value) is not int or path == "seed_everything":
        return isinstance(value, int | float)
    return len(str(value)) < _DISTINCTIVE and not is_secret_name(path.rpartition(".")[2])


def _replaced(value: Any, variables: Mapping[str, str]) -> Any:
    texts = sorted((text for text in variables if len(text) >= _DISTINCTIVE), key=len, reverse=True)
    if not texts:
        return value
    pattern = re.compile("|".join([r"(\$\{oc\.env:\w+)", *map(re.escape, texts)]))

    def interpolation(match: re.Match[str]) -> str:
        return match[1] or f"{FROM_ENVIRONMENT}{variables[match[0]]}}}"

    return map_text(value, lambda text: pattern.sub(interpolation, text))


def _differences(one: Any, other: Any, path: str) -> Iterator[tuple[str, Any, Any]]:
    """Yield (path, text, other value) for each string in `one` that differs in `other`."""
    if isinstance(one, dict):
        for key, item in one.items():
            yield from _differences(item, other[key], _under(path, key))
    elif isinstance(one, list):
        for pair in zip(one, other, strict=True):
            yield from _differences(*pair, path)
    elif isinstance(one, str) and one != other:
        yield path, one, other


def _under(path: str, key: Any) -> str:
    return path if key == "init_args" else f"{path}.{key}".lstrip(".").removesuffix("+")


def _as_json(value: Any) -> str:
    return json.dumps(value, default=str, skipkeys=True)
