"""Find recipes, and layer them into one.

jsonargparse replaces a whole mapping where we merge it, as with `model.policies`, and OmegaConf
takes LaTeX's "${" for an interpolation. Every other override is left to jsonargparse.
"""

import json
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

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

TOP_KEYS = ("extends", "seed_everything", "trainer", "model", "data", "ckpt_path")
# Only these openings are OmegaConf's. Any other "${" is text, as in the LaTeX "${x}$".
_LITERAL = re.compile(r"(\\*)\$\{(?!(?:model|trainer|data)\.|seed_everything\}|oc\.)")
_NO_REFERENCE = re.compile(r"(\\*)\$\{(?!(?:model|trainer|data)\.|seed_everything\})")
# A mapping with one of these names a data set, so a layer that names another replaces it.
_DATA_SET_KEYS = ("path", "generator", "stored")
_RECIPE_FLAG = re.compile(r"-c|--config|--(?:trainer|model|data|seed_everything)(?:\.[\w.+-]+)?")
_VARIED = re.compile(r"(--vary=)?(trainer|model|data)\.[\w.+-]+=")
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
_TEXT_KEYS = ("model", "revision", "adapter", "system_prompt", "answer_prefix", "path", "operators")


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: Any) -> Any:
        """A few lines of aliases can stand for billions of values, or hold themselves."""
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
        """YAML lets the last of two equal keys win, which would drop a policy in silence."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def bundled_recipes() -> dict[str, Path]:
    package = Path(__file__).parents[1]
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def recipe_arguments(args: Sequence[str]) -> list[str]:
    """The --config arguments and the overrides, without a command's own flags."""
    return [f"--{key}={text}" for key, text in _split(args)[0]]


def _split(args: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    given, others, rest = [], [], iter(args)
    for arg in rest:
        flag, equals, text = re.sub("^-c(?=[^=])", "-c=", arg).partition("=")
        if _RECIPE_FLAG.fullmatch(flag) and (values := [text] if equals else [*islice(rest, 1)]):
            given.append(("config" if flag == "-c" else flag[2:], values[0]))
        else:
            others.append(arg)
    return given, others


def resolve(args: Sequence[str], base: dict[str, Any]) -> list[str]:
    """Replace all --config arguments, and overrides of free-form mappings, by one --config."""
    given, others = _split(args)
    recipe = layer([text for key, text in given if key == "config"], base)
    for key, text in given:
        recipe = _override(recipe, key, text) if _is_merged(key, text) else recipe
    recipe = scope = _without_nulls(recipe)
    typed = [(k, text) for k, text in given if k != "config" and not _is_merged(k, text)]
    for key, text in typed:
        scope = _override(scope, key, text)
    _require_stored(scope)
    flags = [f"--{k}={text}" for k, text in typed]
    as_typed, resolved = (
        _interpolate([recipe, scope], scope, x) for x in (_NO_REFERENCE, _LITERAL)
    )
    register_environment(as_typed, resolved)
    # The values of --vary stay as they are. Each becomes a flag of a recipe, and names its arm.
    flags, own = _interpolate([flags, [x for x in others if not _VARIED.match(x)]], scope, _LITERAL)
    own = [arg if _VARIED.match(arg) else own.pop(0) for arg in others]
    return ["--config", yaml.safe_dump(resolved[0], sort_keys=False), *flags, *own]


def layer(names: Sequence[str], base: dict[str, Any]) -> dict[str, Any]:
    """Merge recipes onto `base` key by key, later ones winning."""
    for name in names:
        for recipe in _with_parents(_find(name, Path()), ()):
            base = _merge(base, _expand_policies(recipe))
    return _without_nulls(base)


def _is_merged(key: str, text: str) -> bool:
    """jsonargparse cannot clear `init_args`, so that override is merged here too."""
    clears = re.match(r"model\.\w+(?:\.init_args null$| \{.*init_args\W+null\b)", f"{key} {text}")
    return bool(clears or _MERGED_KEYS.fullmatch(key))


def _override(recipe: dict[str, Any], key: str, text: str) -> dict[str, Any]:
    value: Any = text
    if key.rpartition(".")[2] not in _TEXT_KEYS or text == "null":
        with suppress(yaml.YAMLError, ValueError, TypeError):  # A date stays text.
            value = json.loads(json.dumps(yaml.safe_load(text)))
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


def _without_nulls(recipe: dict[str, Any]) -> dict[str, Any]:
    for section in recipe.values():
        for value in section.values() if isinstance(section, dict) else ():
            if isinstance(value, dict) and value.get("init_args", {}) is None:
                del value["init_args"]
    for section, key in (("model", "policies"), ("model", "assistants"), ("data", "benchmarks")):
        parent = recipe.get(section)
        if isinstance(parent, dict) and isinstance(named := parent.get(key), dict):
            parent[key] = {name: value for name, value in named.items() if value is not None}
    return recipe


def _interpolate(values: list[Any], scope: dict[str, Any], literal: re.Pattern[str]) -> Any:
    """Resolve `${model.x}`. jsonargparse's own mode resolves twice, which undoes any escaping."""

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
        for name, item in value.items() if isinstance(value, dict) else enumerate(value):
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
    recipe = _read(path)
    if is_saved_recipe(path, recipe):
        recipe = migrate.recipe(relocated(recipe, path.parent))
    elif is_sweeps_recipe(path):
        recipe = migrate.recipe(recipe)
    else:  # It may be a copy of an old run's config.yaml.
        recipe = migrate.without_default_key(recipe)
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


def _read(path: Path) -> dict[str, Any]:
    recipe = read_yaml(path)
    require(isinstance(recipe, dict), f"{path} must hold keys such as trainer, model and data.")
    for key in recipe:
        require(key in TOP_KEYS, f"{path}: unknown key {key}. {suggest(str(key), TOP_KEYS)}")
    return recipe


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
