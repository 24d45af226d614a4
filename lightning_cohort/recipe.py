"""Find recipes, and layer them into one."""

import json
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_cohort.errors import CohortError, first_line, require, suggest

TOP_KEYS = ("extends", "seed_everything", "trainer", "model", "data", "ckpt_path")
# Only these openings are OmegaConf's. Any other "${" is text, as in the LaTeX "${x}$".
_LITERAL = re.compile(r"(\\*)\$\{(?!(?:model|trainer|data)\.|seed_everything\}|oc\.)")
# A mapping with one of these names a data set, so a layer that names another starts afresh.
_NAMING_KEYS = ("path", "generator")
_FREE_FORM = re.compile(
    r"--(?:model\.policies|model\.rollout\.vllm|data\.(?:train|val|imitation|benchmarks))(?:\.[\w-]+)*"
)
_SOURCE_OPTIONS = {"split", "config", "columns", "filter", "skip", "limit"}
_TEXT_KEYS = ("model", "revision", "adapter", "system_prompt", "answer_prefix", "path", "operators")


class _Loader(yaml.SafeLoader):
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
    package = Path(__file__).parent
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "recipes"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def layer(names: Sequence[str], base: dict[str, Any]) -> dict[str, Any]:
    """Merge recipes onto `base` key by key, later ones winning."""
    for name in names:
        inline = name.startswith('{"model"')  # As other commands add to the user's recipes
        for recipe in [json.loads(name)] if inline else _with_parents(_find(name, Path()), ()):
            base = _merge(base, _spelt_out(recipe))
    return _without_nulls(base)


def override(recipe: dict[str, Any], args: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Apply the overrides that reach into free-form mappings, and return the others."""
    others, queue = [], list(args)
    while queue:
        arg = queue.pop(0)
        key, equals, text = arg.partition("=")
        if not (_FREE_FORM.fullmatch(key) and (equals or queue)):
            others.append(arg)
            continue
        text = text if equals else queue.pop(0)
        path = key[2:].split(".")
        value: Any = text
        if path[-1] not in _TEXT_KEYS or text == "null":
            with suppress(yaml.YAMLError):
                value = yaml.safe_load(text)
        for part in reversed(path):
            value = {part: value}
        recipe = _merge(recipe, _spelt_out(value))
    return _without_nulls(recipe), others


def _spelt_out(recipe: dict[str, Any]) -> dict[str, Any]:
    """A policy that is only a name is that model."""
    model = recipe.get("model")
    if isinstance(model, dict) and isinstance(policies := model.get("policies"), dict):
        model["policies"] = {
            k: {"model": v} if isinstance(v, str) else v for k, v in policies.items()
        }
    return recipe


def _without_nulls(recipe: dict[str, Any]) -> dict[str, Any]:
    for section in recipe.values():
        for value in section.values() if isinstance(section, dict) else ():
            if isinstance(value, dict) and value.get("init_args", {}) is None:
                del value["init_args"]
    for section, key in (("model", "policies"), ("data", "benchmarks")):
        parent = recipe.get(section)
        if isinstance(parent, dict) and isinstance(named := parent.get(key), dict):
            parent[key] = {name: value for name, value in named.items() if value is not None}
    return recipe


def interpolate(recipe: dict[str, Any], args: list[str]) -> tuple[dict[str, Any], list[str]]:
    """Resolve `${model.x}` in a recipe and its overrides, against the values after overriding.

    jsonargparse's own OmegaConf mode resolves nested settings twice, which no escape survives.
    """
    try:
        scope = OmegaConf.create(_escape(recipe))
        for arg, following in zip(args, [*args[1:], ""], strict=False):
            key, equals, value = arg.partition("=")
            if re.fullmatch(r"--[\w.-]+", key):
                with suppress(OmegaConfBaseException, ValueError):
                    OmegaConf.update(scope, key[2:], _escape(value if equals else following))
        scope.unresolved = _escape([recipe, args])
        resolved: Any = OmegaConf.to_container(scope.unresolved, resolve=True)
    except OmegaConfBaseException as error:
        key = re.sub(r"^unresolved\[\d\]\.?", "", str(error.full_key))
        raise CohortError(f"{key}: {first_line(error)}") from None
    return resolved[0], resolved[1]


def _escape(value: Any) -> Any:
    """Protect literal "${" from interpolation."""
    if isinstance(value, dict):
        return {key: _escape(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_escape(item) for item in value]
    if isinstance(value, str):
        return _LITERAL.sub(lambda match: 2 * match[1] + "\\${", value)
    return value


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
    if (parent := recipe.pop("extends", None)) is None:
        return [recipe]
    return [*_with_parents(_find(str(parent), path.parent), (*children, path.resolve())), recipe]


def _read(path: Path) -> dict[str, Any]:
    try:
        recipe = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Put LaTeX in single quotes." if "escape" in str(error.problem) else ""
        raise CohortError(f"{path}{line} is not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, OSError):
        raise CohortError(f"{path} cannot be read as UTF-8 text.") from None
    require(isinstance(recipe, dict), f"{path} must hold keys such as trainer, model and data.")
    for key in recipe:
        require(key in TOP_KEYS, f"{path}: unknown key {key}. {suggest(str(key), TOP_KEYS)}")
    _refuse_control_characters(recipe, path)
    return recipe


def _refuse_control_characters(value: Any, path: Path) -> None:
    r"""In YAML's double quotes, "\boxed" and "\frac" begin with a backspace and a form feed."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            _refuse_control_characters(item, path)
    elif isinstance(value, str):
        require(
            not re.search("[\a\b\f\v]", value),
            f"{path}: double quotes turned a backslash in {value!r} into a control character. "
            "Put LaTeX in single quotes.",
        )


def _merge(lower: Any, upper: Any) -> Any:
    if isinstance(lower, str) and isinstance(upper, dict) and upper.keys() <= _SOURCE_OPTIONS:
        lower = {"path": lower}
    if not (isinstance(lower, dict) and isinstance(upper, dict)):
        return upper
    if any(key in upper and upper[key] != lower.get(key) for key in _NAMING_KEYS):
        return upper
    return lower | {key: _merge(lower.get(key), value) for key, value in upper.items()}
