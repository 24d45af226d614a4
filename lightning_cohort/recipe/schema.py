"""The keys of a recipe, which jsonargparse derives from the constructors of our classes."""

import inspect
import io
import pkgutil
import warnings
from argparse import SUPPRESS, ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import yaml
from jsonargparse import ArgumentParser, Namespace
from lightning import seed_everything

from lightning_cohort import methods, tasks
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.masking import masked
from lightning_cohort.core.validation import build
from lightning_cohort.data.datamodule import BenchmarkSettings, CohortDataModule
from lightning_cohort.evaluation.settings import ValidationSettings
from lightning_cohort.objective.loss import LossSettings
from lightning_cohort.objective.optimizer_settings import OptimizerSettings
from lightning_cohort.policies.settings import LoraSettings, PolicySettings
from lightning_cohort.recipe import layering
from lightning_cohort.recipe.explain import explain
from lightning_cohort.rollout.engines.vllm.settings import VllmSettings
from lightning_cohort.training.module import CohortModule
from lightning_cohort.training.rollout import RolloutCallback
from lightning_cohort.training.trainer import CohortTrainer

_TOP = {"trainer": CohortTrainer, "model": CohortModule, "data": CohortDataModule}
_SECTIONS = {
    "rollout": RolloutCallback,
    "loss": LossSettings,
    "optimizer": OptimizerSettings,
    "validation": ValidationSettings,
}


def _is_choice(named: Any) -> bool:
    is_class = inspect.isclass(named) and not inspect.isabstract(named)
    return is_class and issubclass(named, methods.Method)


_BUILT_IN = {
    "model.method": [
        getattr(methods, name) for name in methods.__all__ if _is_choice(getattr(methods, name))
    ],
    "model.task": [getattr(tasks, name) for name in tasks.__all__ if name[1:].endswith("Task")],
}


def parse(parser: ArgumentParser, args: Sequence[str], defaults: dict[str, Any]) -> Namespace:
    """Add the recipe's keys to a parser, parse, and set the seed. `defaults` go under `model`."""
    parser.add_argument("--seed_everything", type=int, default=0, help="The seed of the run.")
    if "ckpt_path" not in parser.get_defaults():  # A recipe that has one suits every command.
        parser.add_argument("--ckpt_path", type=str | None, help=SUPPRESS)
    for key, cls in _TOP.items():
        options = {"fail_untyped": False, "sub_configs": True, "instantiate": key == "data"}
        parser.add_class_arguments(cls, key, **options)
    config = _parse_args(parser, args, defaults)
    seed = config.seed_everything
    require(0 <= seed < 2**32, f"seed_everything is {seed}. Give a whole number from 0.")
    seed_everything(seed, verbose=False)
    return config


def _parse_args(parser: ArgumentParser, args: Sequence[str], defaults: dict[str, Any]) -> Namespace:
    # Naming each section makes its defaults a part of config.yaml.
    model: dict[str, Any] = {name: {} for name in _SECTIONS} | {"task": {"class_path": "MathTask"}}
    try:
        with warnings.catch_warnings():  # It warns of changes in version 5, which we do not use.
            warnings.filterwarnings("ignore", module=__name__)
            resolved = layering.resolve(args, {"model": model | defaults})
            others = [arg for arg in resolved if not arg.startswith("--print_config")]
            if others == resolved:
                return parser.parse_args(resolved)
            given = Namespace()
            with suppress(ArgumentError):  # An incomplete recipe can still be printed.
                given = parser.parse_args(others)
            with _printed_as_stored(given):
                return parser.parse_args(resolved)
    except ArgumentError as error:
        raise CohortError(explain(str(error), _BUILT_IN, known_keys())) from None


@contextmanager
def _printed_as_stored(given: Namespace) -> Iterator[None]:
    """--print_config is how a recipe gets written to a file."""
    try:
        with redirect_stdout(io.StringIO()) as printed:
            yield
    finally:
        recipe = yaml.safe_load(text := printed.getvalue())
        stored = masked(_with_texts(recipe, given))
        print(text if stored == recipe else yaml.safe_dump(stored, sort_keys=False), end="")


def instantiate(parser: ArgumentParser, config: Namespace) -> Namespace:
    """The data module, and the arguments of the trainer and the module."""
    model = config.model.as_dict()
    for name, cls in _SECTIONS.items():  # For errors that name their key, as jsonargparse's do not
        build(cls, model[name], f"model.{name}")
    for key in ("policies", "assistants"):
        for name, policy in (model[key] or {}).items():
            build(PolicySettings, policy, f"model.{key}.{name}")
    try:
        return parser.instantiate(config)
    except (ValueError, ImportError) as error:  # jsonargparse may wrap a constructor's error.
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, CohortError | ImportError):
            cause = cause.__cause__
        if isinstance(cause, ImportError):
            raise CohortError(
                f"A logger, callback or other class of the recipe needs a package that is not "
                f"installed. {' '.join(str(cause).split())}"
            ) from None
        raise cause or error from None


def use_default_task(
    parser: ArgumentParser, args: Sequence[str], config: Namespace, built: Namespace
) -> None:
    """Parsing had to assume MathTask. If the method has another default, parse again with that."""
    default = built.model.method.default_task()
    if default is not tasks.MathTask and type(built.model.task) is tasks.MathTask:
        given = _parse_args(parser, args, {"task": {"class_path": default.__name__}}).model.task
        if given.class_path != config.model.task.class_path:
            config.model.task, built.model.task = given, default(**given.init_args.as_dict())


def dump(parser: ArgumentParser, config: Namespace) -> dict[str, Any]:
    """The recipe that repeats the run."""
    whole = yaml.safe_load(parser.dump(config, format="yaml"))
    whole = _with_texts(whole, config.as_dict())
    _restore_nulls(whole, config.as_dict())
    # Lightning may drop a key of its own some day, so one left at its default is not written.
    ours = inspect.signature(CohortTrainer).parameters
    whole["trainer"] = {
        key: value
        for key, value in whole["trainer"].items()
        if key in ours or value != parser.get_default(f"trainer.{key}")
    }
    whole["model"].pop("allow_changes", None)
    return {key: whole[key] for key in ("seed_everything", *_TOP)}


def known_keys() -> set[str]:
    classes = [*_TOP.values(), PolicySettings, LoraSettings, VllmSettings, BenchmarkSettings]
    classes += [*_SECTIONS.values(), *_BUILT_IN["model.method"], *_BUILT_IN["model.task"]]
    keys = {name for cls in classes for name in inspect.signature(cls).parameters}
    return keys - {"kwargs"} | {*layering.TOP_KEYS, "class_path", "init_args"}


def _with_texts(dumped: Any, given: Any) -> Any:
    """jsonargparse reads an untyped text as YAML when it dumps it, so that '007' becomes 7."""
    given = given.as_dict() if isinstance(given, Namespace) else given
    if isinstance(dumped, dict) and isinstance(given, dict):
        return {key: _with_texts(item, given.get(key)) for key, item in dumped.items()}
    if isinstance(dumped, list) and isinstance(given, list):
        return [*map(_with_texts, dumped, given)]
    return str(given) if isinstance(given, str) else dumped


def _restore_nulls(dumped: dict[str, Any], given: dict[str, Any]) -> None:
    """jsonargparse leaves out every null, even one that turns off a default such as a cap."""
    places = [(dumped[key], given[key], cls) for key, cls in _TOP.items()]
    model, own = dumped["model"], given["model"]
    places += [(model[key], own[key], cls) for key, cls in _SECTIONS.items() if own[key]]
    for key in ("method", "task"):
        if own[key] and (arguments := own[key].get("init_args")):
            cls = pkgutil.resolve_name(own[key]["class_path"])
            places.append((model[key].setdefault("init_args", {}), arguments, cls))
    for target, values, cls in places:
        for name, parameter in inspect.signature(cls).parameters.items():
            has_default = parameter.default is not None and parameter.default is not parameter.empty
            if has_default and values.get(name, ...) is None:
                target[name] = None
