"""Decide which columns a label-free method's prompts, rewards, environments and judges may see.

`prepare` decides on a sample of each data set. A Collector that is used alone decides on
the first batch that has the column. A decision then holds for the whole run.
"""

import re
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from typing import Any

from lightning_cohort.core.errors import require
from lightning_cohort.data.columns import ANSWERS
from lightning_cohort.methods import Method
from lightning_cohort.policies.handle import ModelHandle
from lightning_cohort.policies.template import PLACEHOLDER
from lightning_cohort.records import VERL_LABEL, Problem, plain_name
from lightning_cohort.rewards.columns import all_columns, without_labels
from lightning_cohort.rewards.label_copies import columns_stating_labels, columns_with_labels
from lightning_cohort.tasks import Task

_SOLUTION = re.compile(
    r"(?!candidate_|student_|wrong_|incorrect_)"
    r"(\w+_)?(answers?|solutions?|rationale|explanation)"
    r"(?!_(choices?|options?|format|type|prefix|style|units?|\w$))(_\w+)?"
    rf"|reasoning|cot|correct(_\w+)?|{VERL_LABEL}"
)


@dataclass(frozen=True)
class ColumnDecisions:
    """Of the `examined` columns, those `with_labels` are withheld. Prompts may show `checked`."""

    with_labels: frozenset[str] = frozenset()
    examined: frozenset[str] = frozenset()
    checked: frozenset[str] = frozenset()


class VisibleColumns:
    def __init__(self, method: Method, policies: Iterable[ModelHandle]) -> None:
        self._method, self._policies = method, list(policies)
        self.decided = ColumnDecisions()

    def row(self, problem: Problem, task: Task) -> dict[str, Any]:
        """The columns that reward functions, environments and judges are given."""
        if self._method.labels == "hidden":
            return without_labels(problem, task, self.decided.with_labels)
        return all_columns(problem)

    def examine(
        self, problems: Sequence[Problem], task: Task, skipped: Set[str] = frozenset()
    ) -> None:
        """Withhold from now on the columns that hold the label in these problems."""
        names = {name for problem in problems for name in all_columns(problem)} - skipped
        if self._method.labels == "hidden" and names:
            before = self.decided
            withheld = before.with_labels | (columns_with_labels(problems, task) & names)
            self.decided = replace(before, examined=before.examined | names, with_labels=withheld)

    def examine_new(self, problems: Sequence[Problem], task: Task) -> None:
        """Call `examine` for only the columns that have not been decided on."""
        if _are_labeled(problems):
            self.examine(problems, task, skipped=self.decided.examined)

    def check_new_prompts(self, problems: Sequence[Problem], task: Task) -> None:
        """Call `check_prompts` for only the columns that have not been decided on."""
        if _are_labeled(problems):
            self.check_prompts(problems, task, skipped=self.decided.checked)

    def check_prompts(
        self, problems: Sequence[Problem], task: Task, skipped: Set[str] = frozenset()
    ) -> None:
        """Refuse a template, prefix or `question_column` that shows the label or a solution."""
        shown = {k: v for k, v in self._shown(problems).items() if k not in skipped}
        if self._method.labels != "hidden" or task.is_multi_agent or not shown:
            return
        leaks = {name for name in shown if name in ANSWERS or _SOLUTION.fullmatch(name)}
        leaks.discard("target")  # `target` beside another label is a problem's input.
        leaks |= {problem.label_column for problem in problems}
        leaks |= columns_stating_labels(problems, task, shown)
        if added := {name for name, place in shown.items() if place != "the prompt"} - leaks:
            leaks |= added.intersection(map(plain_name, columns_with_labels(problems, task)))
        for name, place in shown.items():
            require(
                name not in leaks,
                f"{place} has the column '{name}', which seems to hold the label or its solution, "
                f"and {type(self._method).__name__} uses no labels. Leave that column out, or use "
                "GRPO to train on labels. If it holds none, rename it, as to `context`.",
            )
        self.decided = replace(self.decided, checked=self.decided.checked.union(shown))

    def _shown(self, problems: Sequence[Problem]) -> dict[str, str]:
        """Maps each column that reaches a prompt to the setting that puts it there."""
        shown = {plain_name(name): "the prompt" for p in problems for name in p.prompt_columns}
        for policy in self._policies:
            settings, key = policy.settings, policy.recipe_key
            for match in PLACEHOLDER.finditer(settings.answer_prefix):
                if match["latex"] is None or any(match["name"] in p.fields for p in problems):
                    shown[plain_name(match["name"])] = f"{key}.answer_prefix"
            if settings.question_column:
                shown[plain_name(settings.question_column)] = f"{key}.question_column"
        return shown


def _are_labeled(problems: Sequence[Problem]) -> bool:
    return any(p.answer is not None or {*map(plain_name, p.row)} & {*ANSWERS} for p in problems)
