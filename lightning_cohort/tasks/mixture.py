"""Data in which each row names its own task."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lightning_cohort.records import Answer, Episode, Problem, StructuredLabel, Turn, plain_name
from lightning_cohort.tasks.base import Task, Vote
from lightning_cohort.tasks.prompt_templates import by_column
from lightning_cohort.tasks.text import TextTask
from lightning_cohort.toolkit import require, suggest, validated

_AS_TEXT = TextTask()


@dataclass(frozen=True)
class _Row:
    """The context of an answer or a label: its row's task, by column, since mixtures may nest."""

    tasks: Mapping[str, str]


@validated
@dataclass(kw_only=True)
class MixtureTask(Task):
    """Each row is posed, read, graded and voted on by the task that it names.

    Args:
        tasks: The task for each value of `column`.
        column: The column that names a row's task.
    """

    tasks: dict[str, Task]
    column: str = "task"

    label_kind = "structured"

    def __post_init__(self) -> None:
        require(self.tasks, "MixtureTask's `tasks` is empty. Give it as in {math: MathTask}.")
        for name, task in self.tasks.items():
            require(
                not (task.is_multi_agent or task.tool_settings),
                f"MixtureTask's tasks.{name} must be a task with single replies and no tools.",
            )

    @property
    def unprompted_columns(self) -> Sequence[str]:
        return (self.column,)

    def assistants(self) -> Sequence[str]:
        return [name for task in self.tasks.values() for name in task.assistants()]

    def prompt(self, problem: Problem) -> str:
        return self._task(problem).prompt(problem)

    def prompt_template(self, examples: Sequence[Problem]) -> str:
        templates = {}
        for name, task in self.tasks.items():
            if own := [example for example in examples if self._name(example) == name]:
                templates[name] = task.prompt_template(own) or ""
        return by_column(plain_name(self.column), templates)

    def template_arguments(self, problem: Problem) -> Mapping[str, Any]:
        return {**problem.fields, **self._task(problem).template_arguments(problem)}

    def label(self, problem: Problem) -> str | None:
        task = self._task(problem)
        require(
            task.label_kind == "structured" or not isinstance(problem.answer, StructuredLabel),
            f"the row's label is a list or a mapping, and {type(task).__name__} needs text. For "
            "several accepted answers, use QATask.",
        )
        return self._with_row(task.label(problem), problem)

    def hide(self, problem: Problem) -> Problem:
        return self._task(problem).hide(problem)

    def extract(self, text: str, problem: Problem) -> str | None:
        return self._with_row(self._task(problem).extract(text, problem), problem)

    def read(self, turn: Turn, problem: Problem) -> None:
        self._task(problem).read(turn, problem)
        turn.answer = self._with_row(turn.answer, problem)

    def matches(self, answer: str, label: str) -> bool:
        return self._task_of(answer, label).matches(answer, label)

    def agree(self, first: str, second: str) -> bool:
        return self._task_of(first, second).agree(first, second)

    def pool(self, answers: Sequence[str | None]) -> Counter[str]:
        return self._task_of(*answers).pool(answers)

    def tally(self, answers: Sequence[str | None]) -> Vote:
        return self._task_of(*answers).tally(answers)

    def check(self, turn: Turn, problem: Problem) -> bool | None:
        return self._task(problem).check(turn, problem)

    def well_formed(self, turn: Turn, problem: Problem) -> bool:
        return self._task(problem).well_formed(turn, problem)

    def withhold(self, turn: Turn, problem: Problem) -> str:
        return self._task(problem).withhold(turn, problem)

    def prepare(self, episodes: Sequence[Episode]) -> None:
        for name, own in self._by_task(episodes).items():
            self.tasks[name].prepare(own)
        for episode in episodes:
            for turn in episode.turns:  # The row's task may have replaced the answer.
                turn.answer = self._with_row(turn.answer, episode.problem)

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        metrics: dict[str, float] = {}
        for name, own in self._by_task(episodes).items():
            metrics |= self.tasks[name].metrics(own)
        return metrics

    def reward_for_label(self, turn: Turn, problem: Problem) -> float | None:
        return self._task(problem).reward_for_label(turn, problem)

    def extra_scores(self, turn: Turn, problem: Problem) -> dict[str, float]:
        if problem.answer is None or plain_name(self.column) not in problem.fields:
            return {}
        return {f"accuracy_{self._name(problem)}": float(bool(self.check(turn, problem)))}

    def _name(self, problem: Problem) -> str:
        name = problem.fields.get(plain_name(self.column))
        require(name is not None, f"MixtureTask needs each row's task in a column '{self.column}'.")
        name = str(name).strip()
        require(
            name in self.tasks,
            f"its {self.column} is '{name}', which is none of MixtureTask's `tasks`. "
            + suggest(name, self.tasks),
        )
        return name

    def _task(self, problem: Problem) -> Task:
        return self.tasks[self._name(problem)]

    def _with_row(self, answer: str | None, problem: Problem) -> Answer | None:
        if answer is None:
            return None
        inner = Answer.context_of(answer, _Row) or _Row({})
        return Answer(answer, _Row({**inner.tasks, self.column: self._name(problem)}))

    def _task_of(self, *answers: str | None) -> Task:
        """The task of the answers' row. Answers that name no row are compared as text."""
        rows = (Answer.context_of(answer, _Row) for answer in answers)
        return next((self.tasks[row.tasks[self.column]] for row in rows if row), _AS_TEXT)

    def _by_task(self, episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
        found = defaultdict(list)
        for episode in episodes:
            found[self._name(episode.problem)].append(episode)
        return found
