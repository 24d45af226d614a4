"""Derive a command's parser from its function's signature and docstring, and call the function."""

import inspect
import re
from argparse import ArgumentError
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any

import docstring_parser
import yaml
from jsonargparse import ArgumentParser

from lightning_cohort.cli.starting import importing_torch
from lightning_cohort.core.errors import CohortError, require, suggest

if TYPE_CHECKING:
    from lightning_cohort.recipe.parsed import Recipe

COMMANDS = (
    *("fit", "validate", "predict", "plan", "probe"),
    *("rephrase", "sweep", "compare", "report", "failures"),
    *("serve", "export", "doctor", "recipes"),
)
_OVERRIDES = (
    "Any recipe key can follow, as in --data.batch_size 16. docs/reference.md lists the keys, "
    "and `fit --help-all` prints them."
)
_KEY_HELP = re.compile(r"--help-all|--[\w.]+\.help(=.*)?")
# Arguments that jsonargparse would want as `--merge true` or `--models '[a, b]'`
_ARGPARSE_STYLE: dict[Any, dict[str, Any]] = {
    bool: {"action": "store_true"},
    list[str]: {"nargs": "+"},
    list[str] | None: {"nargs": "+", "action": "extend"},
}


def run_command(args: list[str]) -> None:
    if not args or args[0] in ("-h", "--help"):
        _overview().parse_args(["--help"])
    name, *rest = args
    require(name in COMMANDS, f"There is no command '{name}'. {suggest(name, COMMANDS)}")
    command = import_module(f"lightning_cohort.cli.{name}")
    parser, parameters = _parser(name, command.run), inspect.signature(command.run).parameters
    try:
        if "recipe" in parameters and not {"-h", "--help"} & set(rest):
            given = _parse_with_recipe(parser, rest, command.opening)
        else:
            given = parser.parse_args(rest).as_dict()
    except ArgumentError as error:
        text = " ".join(str(error).split()).rstrip(".")
        raise CohortError(f"{text}. See `{parser.prog} --help`.") from None
    _call(command.run, given)


def _call(function: Callable[..., Any], given: dict[str, Any]) -> Any:
    """Call a function with the flags that it names."""
    return function(**{key: given[key] for key in inspect.signature(function).parameters})


def _parse_with_recipe(
    parser: ArgumentParser, args: list[str], opening: Callable[..., str]
) -> dict[str, Any]:
    """Find mistakes in the command's own flags and in the YAML before the wait for torch."""
    from lightning_cohort.recipe import layering

    for number, arg in enumerate(args):
        if _KEY_HELP.fullmatch(arg):
            with importing_torch("Looking up the recipe's keys"):
                from lightning_cohort.recipe.help import show_keys

            show_keys(parser.prog, args[number:])
    recipe_flags, others = layering.split_arguments(args)
    _, others = layering.resolve(recipe_flags, others)
    files = [value for key, value in recipe_flags if key == "config"]
    recipe_name = f"the recipe {' + '.join(files) or 'in the flags'}"
    if "--print_config" in others:
        recipe = _read_recipe(args, f"Filling in the defaults of {recipe_name}")
        print(yaml.safe_dump(recipe.printable(), sort_keys=False, allow_unicode=True), end="")
        parser.exit()
    own = parser.parse_args(others).as_dict()
    recipe = _read_recipe(args, _call(opening, own | {"recipe_name": recipe_name}))
    return own | {"recipe": recipe, "ckpt_path": recipe.config.ckpt_path}


def _read_recipe(args: list[str], doing: str) -> "Recipe":
    from lightning_cohort.recipe.parsed import Recipe

    with importing_torch(doing):
        import_module("lightning_cohort.recipe.sections")
    return Recipe(args)  # This imports the user's code.


def _parser(name: str, run: Callable[..., None]) -> ArgumentParser:
    """Arguments before the function's `*` are positional, and `recipe` stands for --config."""
    about, parameters = docstring_parser.parse(run.__doc__ or ""), inspect.signature(run).parameters
    parser = ArgumentParser(
        prog=f"lightning-cohort {name}",
        usage="%(prog)s [options]" if "recipe" in parameters else None,
        description=about.short_description,
        epilog=_OVERRIDES if "recipe" in parameters else None,
        exit_on_error=False,
        allow_abbrev=False,
    )
    if "recipe" in parameters:  # These two are only for --help. `_parse_with_recipe` reads them.
        text = "A YAML file or a bundled recipe's name. Several merge, and later ones win."
        parser.add_argument("-c", "--config", metavar="R", help=text)
        text = "Print the recipe with every key, and exit."
        parser.add_argument("--print_config", action="store_true", help=text)
    skip: set[Any] = {"recipe"}
    for described in about.params:
        parameter = parameters[described.arg_name]
        options = _ARGPARSE_STYLE.get(parameter.annotation, {})
        is_flag = parameter.kind is parameter.KEYWORD_ONLY
        if not (is_flag or parameter.default is parameter.empty):
            options = {"nargs": "?"}
        if options or not is_flag:
            flag = f"--{parameter.name}" if is_flag else parameter.name
            parser.add_argument(flag, help=described.description, **options)
            skip.add(parameter.name)
    parser.add_function_arguments(run, as_group=False, skip=skip)
    return parser


def _overview() -> ArgumentParser:
    parser = ArgumentParser(
        prog="lightning-cohort",
        usage="%(prog)s COMMAND [options]",
        description="Train language models that learn from each other.",
        epilog="Start with: lightning-cohort fit --config quickstart",
    )
    commands = parser.add_subcommands()
    for name in COMMANDS:
        job = import_module(f"lightning_cohort.cli.{name}").run.__doc__.splitlines()[0]
        commands.add_subcommand(name, ArgumentParser(), help=job)
    return parser
