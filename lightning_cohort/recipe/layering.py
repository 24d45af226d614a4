"""Find recipe files, merge them with their overrides, and resolve interpolations.

Nothing here knows a key's type, and nothing imports torch.
"""

import json
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_cohort.core.describe import NOT_STORED, map_text
from lightning_cohort.core.errors import CohortError, first_line, require, suggest
from lightning_cohort.core.escapes import lost_command
from lightning_cohort.core.masking import register_environment
from lightning_cohort.core.secrets import SECRET
from lightning_cohort.run import migrate
from lightning_cohort.run.saved_recipe import is_saved_recipe, is_sweeps_recipe, relocated

_SETTINGS = ("seed_everything", "trainer", "model", "data", "ckpt_path")
_TOP_KEYS = ("extends", *_SETTINGS)
# Only these openings are OmegaConf's. Any other "${" is text, as in the LaTeX "${x}$".
_LITERAL = re.compile(r"(\\*)\$\{(?!(?:model|trainer|data)\.|seed_everything\}|oc\.)")
_NO_REFERENCE = re.compile(r"(\\*)\$\{(?!(?:model|trainer|data)\.|seed_everything\})")
# A mapping with one of these names a data set, so a layer that names another replaces it.
_DATA_SET_KEYS = ("path", "generator", "stored")
_RECIPE_FLAG = re.compile(rf"-c|--(config|{'|'.join(_SETTINGS)}|\w+\.[\w.+-]+)")
_VARIED = re.compile(r"(--vary=)?(trainer|model|data)\.[\w.+-]+=")
# Overrides under these keys merge as a later file would, since users choose the names there.
_MERGED_KEYS = re.compile(
    r"(?:model\.(?:policies|assistants)|model\.rollout\.vllm|data\.(?:train|val|imitation|benchmarks))(?:\.[\w-]+)*"
)
_SOURCE_OPTIONS = {
    "split",
    "config",
    "columns",
    "filter",
    "skip",
    "limit",
    "header",
    "decimal",
    "encoding",
}
_MAX_VALUES = 50_000
_TEXT_KEYS = (
    "model",
    "revision",
    "adapter",
    "system_prompt",
    "answer_prefix",
    "chat_template",
    "path",
    "operators",
)


class Change(NamedTuple):
    """A new value for the setting at `path`. With `appends`, it is added to that list."""

    path: tuple[str, ...]
    value: Any
    appends: bool = False

    @classmethod
    def of(cls, names: Sequence[str], value: Any) -> Self:
        """A key that ends in + appends, as in `--trainer.callbacks+=EarlyStopping`."""
        *outer, last = names
        return cls((*outer, last.removesuffix("+")), value, last.endswith("+"))

    @property
    def is_null(self) -> bool:
        return not self.path and self.value in (None, "null")

    def inner(self) -> Self:
        """This change, as seen from the first key of its path."""
        return self._replace(path=self.path[1:])

    def as_flag(self, key: str) -> str:
        text = self.value if isinstance(self.value, str) else json.dumps(self.value)
        return f"--{'.'.join([key, *self.path])}{'+' if self.appends else ''}={text}"


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: Any) -> Any:
        """Limit the size, since a few lines of aliases can expand to billions of values."""
        waiting, count = [(node, 0)], 0
        while waiting:
            (inner, depth), count = waiting.pop(), count + 1
            if count > _MAX_VALUES or depth > 50:
                problem = (
                    f"with its aliases expanded, it has over {_MAX_VALUES:,} values or 50 levels"
                )
                raise yaml.MarkedYAMLError(problem=problem)
            if isinstance(inner, yaml.CollectionNode):
                is_mapping = isinstance(inner, yaml.MappingNode)
                children = chain.from_iterable(inner.value) if is_mapping else inner.value
                waiting += ((child, depth + 1) for child in children)
        return super().construct_document(node)

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Hashable, Any]:
        """Refuse a repeated key. YAML would keep the last, and silently drop a policy."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


# PyYAML would read 1e-5 as text, and a folder called 2026-12-26 as a date.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?\d[\d_]*(\.[\d_]*)?[eE][-+]?\d+$"), "-+0123456789"
)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def _text(loader: _Loader, node: yaml.ScalarNode) -> str:
    """JSON writes an emoji as two escapes, which YAML leaves as two halves of a character."""
    try:
        return loader.construct_scalar(node).encode("utf-16", "surrogatepass").decode("utf-16")
    except UnicodeDecodeError:
        problem = "an escape is half of a character. Type the character itself"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None


_Loader.add_constructor("tag:yaml.org,2002:str", _text)


def parse_text(text: str) -> Any:
    """A flag's value as YAML. Text that is no valid YAML stays as it is."""
    with suppress(yaml.YAMLError):
        return yaml.load(text, _Loader)
    return text


def bundled_recipes() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def split_arguments(args: Sequence[str]) -> tuple[list[tuple[str, Any]], list[str]]:
    """Separate each --config and override, as a key and a value, from a command's own flags."""
    given, others, rest = [], [], iter(args)
    for arg in rest:
        flag, equals, text = re.sub("^-c(?=[^=])", "-c=", arg).partition("=")
        if _RECIPE_FLAG.fullmatch(flag) and (values := [text] if equals else [*islice(rest, 1)]):
            given.append(("config" if flag == "-c" else flag[2:], values[0]))
        else:
            others.append(arg)
    return given, others


def resolve(given: Sequence[tuple[str, Any]], others: list[str]) -> tuple[list[Change], list[str]]:
    """Return the merged recipe and its overrides as changes, and `others`, all interpolated."""
    recipe = layer([name for key, name in given if key == "config"], {})
    overrides = []
    for key, value in given:
        top = key.partition(".")[0]
        require(top in (*_SETTINGS, "config"), f"Unknown key {key}. {suggest(top, _SETTINGS)}")
        if _MERGED_KEYS.fullmatch(key):
            recipe = _override(recipe, key, value)
        elif key != "config":
            overrides.append((key, value))
    scope = recipe  # What an interpolation can refer to
    for key, value in overrides:
        scope = _override(scope, key, value)
    _require_stored(scope)
    as_typed = _interpolate([recipe, scope], scope, _NO_REFERENCE)
    resolved = _interpolate([recipe, scope], scope, _LITERAL)
    register_environment(as_typed, resolved)
    changes = [Change((), resolved[0])]
    for key, value in overrides:
        changes.append(Change.of(key.split("."), _interpolate_flag(value, scope)))
    # The values of --vary stay as they are. Each becomes a flag of a recipe, and names its arm.
    return changes, [arg if _VARIED.match(arg) else _interpolate_flag(arg, scope) for arg in others]


def layer(names: Sequence[str], base: dict[str, Any]) -> dict[str, Any]:
    """Merge recipes onto `base` key by key, later ones winning."""
    for name in names:
        for recipe in _with_parents(_find(name, Path()), ()):
            base = _merge(base, _expand_policies(recipe))
    return base


def _override(recipe: dict[str, Any], key: str, value: Any) -> dict[str, Any]:
    if isinstance(value, str) and (key.rpartition(".")[2] not in _TEXT_KEYS or value == "null"):
        value = parse_text(value)
    for part in reversed(key.split(".")):
        value = {part: value}
    return _merge(recipe, _expand_policies(value))


def _expand_policies(recipe: dict[str, Any]) -> dict[str, Any]:
    """`name: some/model` is short for `name: {model: some/model}`."""
    model = recipe.get("model")
    for key in ("policies", "assistants"):
        if isinstance(model, dict) and isinstance(named := model.get(key), dict):
            model[key] = {k: {"model": v} if isinstance(v, str) else v for k, v in named.items()}
    return recipe


def _interpolate_flag(value: Any, scope: dict[str, Any]) -> Any:
    return _interpolate([value], scope, _LITERAL)[0] if "${" in str(value) else value


def _interpolate(values: list[Any], scope: dict[str, Any], literal: re.Pattern[str]) -> Any:
    """Resolve interpolations such as `${model.x}`. Each opening that `literal` matches is text."""

    def escaped(text: str) -> str:
        return literal.sub(lambda match: 2 * match[1] + "\\${", text)

    try:
        config = OmegaConf.create(map_text(scope | {"unresolved": values}, escaped))
        return OmegaConf.to_container(config.unresolved, resolve=True)
    except OmegaConfBaseException as error:
        key = re.sub(r"^unresolved\[\d\]\.?", "", str(error.full_key))
        raise CohortError(f"{key}: {first_line(error)}") from None


def _require_stored(value: Any, key: str = "") -> None:
    if isinstance(value, dict | list):
        entries = value.items() if isinstance(value, dict) else enumerate(value)
        for name, item in entries:
            _require_stored(item, f"{key}.{name}".lstrip("."))
        return
    require(
        value != SECRET,
        f"{key} is a secret, which its run did not store. Write ${{oc.env:NAME}} in its place in "
        "the recipe, and set the environment variable NAME.",
    )
    require(
        not str(value).startswith(NOT_STORED),
        f"The recipe has '{value}' under {key}, for something that its run was given in Python. "
        "Set or remove that key in the recipe, or go on from Python.",
    )


def _find(name: str, folder: Path) -> Path:
    path, bundled = folder / Path(name).expanduser(), bundled_recipes()
    require(
        path.is_file() or name in bundled,
        f"The recipe '{name}' is neither a file nor a bundled recipe. {suggest(name, bundled)}",
    )
    return path if path.is_file() else bundled[name]


def _with_parents(path: Path, children: tuple[Path, ...]) -> list[dict[str, Any]]:
    require(path.resolve() not in children, f"{path} extends itself.")
    recipe = read_yaml(path)
    require(isinstance(recipe, dict), f"{path} must hold keys such as trainer, model and data.")
    for key in recipe:
        require(key in _TOP_KEYS, f"{path}: unknown key {key}. {suggest(str(key), _TOP_KEYS)}")
    is_saved = is_saved_recipe(path, recipe)
    if is_saved:
        recipe = relocated(recipe, path.parent)
    recipe = migrate.recipe(recipe, is_stored=is_saved or is_sweeps_recipe(path))
    if (parent := recipe.pop("extends", None)) is None:
        return [recipe]
    return [*_with_parents(_find(str(parent), path.parent), (*children, path.resolve())), recipe]


def read_yaml(path: Path) -> Any:
    try:
        value = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Put LaTeX in single quotes." if "escape" in str(error.problem) else ""
        raise CohortError(f"{path}{line} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, OSError):
        raise CohortError(f"{path} cannot be read as UTF-8 text.") from None
    return map_text(value, partial(_require_printable, path))


def _require_printable(path: Path, text: str) -> str:
    r"""In YAML's double quotes, "\boxed" and "\frac" begin with a backspace and a form feed."""
    require(
        not (re.search("[\a\b\x1b\f\v]", text) or lost_command(text)),
        f"{path}: double quotes turned a backslash in {text!r} into a control character. Put "
        "LaTeX in single quotes.",
    )
    return text


def _merge(lower: Any, upper: Any) -> Any:
    if isinstance(lower, str) and isinstance(upper, dict) and upper.keys() <= _SOURCE_OPTIONS:
        lower = {"path": lower}
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    if any(key in upper and upper[key] != lower.get(key) for key in _DATA_SET_KEYS):
        return upper
    return lower | {key: _merge(lower.get(key), value) for key, value in upper.items()}
