"""The recipe's keys as flags, for `--help-all` and `--model.method.help CoRL`."""

import re
from typing import Any

from jsonargparse import ArgumentParser, DefaultHelpFormatter

from lightning_cohort.recipe.classes import built_in_names, find_class
from lightning_cohort.recipe.schema import signature_of
from lightning_cohort.recipe.sections import CLASSES, MODEL_SECTIONS, TopLevel
from lightning_cohort.tasks import Task

_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


class _Formatter(DefaultHelpFormatter):
    def _split_lines(self, text: str, width: int) -> list[str]:
        """Show `Annotated[float, Gt(gt=0), Le(le=1)]` as `float > 0 and <= 1`."""
        text = re.sub(r", [GL][te]\((\w+)=(.*?)\)", lambda x: f" {_SIGNS[x[1]]} {x[2]}", text)
        text = re.sub(r"Annotated\[(.*?), SkipValidation\(\)\]", r"\1", text)
        text = re.sub(r"Annotated\[([^\[\]]*)\]", r"\1", text)
        return super()._split_lines(re.sub(r"(\d) <", r"\1 and <", text), width)


class _Parser(ArgumentParser):
    """jsonargparse makes another parser of this class to show a method's or a task's keys."""

    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=_Formatter, **options)


def show_keys(prog: str, args: list[str]) -> None:
    """Print the help that `args` asks for, and exit."""
    parser = _Parser(prog=prog, usage="%(prog)s [options]", exit_on_error=False)
    for name in built_in_names(Task):  # jsonargparse lists only the classes that are imported.
        find_class(Task, name, "model.task")
    parser.add_class_arguments(TopLevel)
    for key, cls in CLASSES.items():
        parser.add_class_arguments(cls, key, skip={*MODEL_SECTIONS}, fail_untyped=False)
    for name in MODEL_SECTIONS:
        parser.add_class_arguments(signature_of(CLASSES["model"]).parts[name], f"model.{name}")
    parser.parse_args(["--help"] if args[0] == "--help-all" else args)
