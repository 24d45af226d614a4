"""Check at start-up that reward functions and environments will get the columns that they name."""

import inspect
import math
import re
from collections.abc import Iterator, Mapping, Sequence

from lightning_cohort.core.console import say, warn
from lightning_cohort.core.errors import error_context, require, suggest
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.records import Problem, plain_name
from lightning_cohort.rewards.columns import all_columns
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.visible_columns import VisibleColumns
from lightning_cohort.tasks import Task

_CHECKED = 500
_NUMBER = re.compile(r"-?\d[\d.,\uff0e\s]*")


def check_columns(
    collector: Collector, visible: VisibleColumns, held: HeldOutSet, key: str
) -> None:
    """`visible` decides here which columns hold labels."""
    task, problems, method = held.task, held.problems, type(collector.method).__name__
    spread = problems[:: math.ceil(len(problems) / _CHECKED)]
    with error_context(key):
        visible.check_prompts(spread, task)
    if not (readers := dict(_readers(collector, task, held.reward_names))):
        return
    visible.examine(spread, task)
    present = dict.fromkeys(name for problem in spread for name in all_columns(problem))
    given = dict.fromkeys(name for problem in spread for name in visible.row(problem, task))
    for reader, columns in readers.items():
        for name, is_needed in columns.items():
            require(
                name in given or name not in present,
                f"{reader} reads the column '{name}', which could hold a label, and {method} uses "
                "no labels. Use GRPO to train on labels. If the column holds none, and only its "
                "name suggests one, rename it.",
            )
            require(
                name in given or not is_needed,
                f"{reader} needs the column '{name}', which {key} lacks. {suggest(name, given)}",
            )
    for name in {name: None for columns in readers.values() for name in columns if name in given}:
        _warn_of_numbers_as_text(spread, name, key)
    if key == "data.train" and (withheld := [name for name in present if name not in given]):
        say(
            f"{method} uses no labels, so your functions are given the columns {', '.join(given)}, "
            f"and not {', '.join(withheld)}."
        )


def _warn_of_numbers_as_text(problems: Sequence[Problem], name: str, key: str) -> None:
    """In Python, 3 == "3" is false, and raises nothing. Labels are often meant to be text."""
    cells = [p.row.get(name) for p in problems if plain_name(name) != p.label_column]
    texts = [cell for cell in cells if isinstance(cell, str) and _NUMBER.fullmatch(cell)]
    if 2 * len(texts) > len(cells):
        warn(
            f"{key}: your functions get the column '{name}' as text, such as {texts[0]!r}. If it "
            "should hold numbers, write each of its cells as a plain one, such as 1200.5."
        )


def require_assistant(collector: Collector, name: str, caller: str) -> None:
    assistants = collector.cohort.assistants
    require(
        name in assistants,
        f"{caller} calls the assistant '{name}', which model.assistants lacks. It has: "
        f"{', '.join(assistants) or 'none'}. Correct the name, or add "
        f"`{name}: {{model: ...}}` there.",
    )


def _readers(
    collector: Collector, task: Task, names: Sequence[str]
) -> Iterator[tuple[str, Mapping[str, bool]]]:
    """Each reward function and environment, with the columns that it names: True if required."""
    for name in names:
        yield f"The reward function '{name}'", collector.scoring.rewards.functions[name].columns
    environment = task.tool_settings and task.tool_settings.example_environment
    if reset := getattr(environment, "reset", None):
        parameters = inspect.signature(reset).parameters.values()
        named = (p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL))
        yield f"{type(environment).__name__}.reset", {p.name: p.default is p.empty for p in named}
