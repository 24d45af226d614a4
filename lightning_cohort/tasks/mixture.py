"""Data in which each row names its own task."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from lightning_cohort.core.errors import require, suggest
from lightning_cohort.records import Episode, Problem, StructuredLabel, Turn, plain_name
from lightning_cohort.tasks.base import Task, Vote


class _Tagged(str):
    """An answer or a label that knows its task, since those are compared without their problem."""

    task: str
    inner: str


@dataclass(kw_only=True)
class MixtureTask(Task):
    """Each row is posed, read, graded and voted on by the task that it names.

    Args:
        tasks: A task under each value of the column.
        column: The column that names a row's task.
    """

    tasks: dict[str, Task]
    column: str = "task"

    label_kind = "structured"

    def __post_init__(self) -> None:
        require(self.tasks, "MixtureTask's `tasks` is empty. Give it as in {math: MathTask}.")
        for name, task in self.tasks.items():
            require(
                isinstance(task, Task) and not (task.is_multi_agent or task.tool_settings),
                f"MixtureTask's tasks.{name} must be a task with single replies and no tools.",
            )

    @property
    def unprompted_columns(self) -> Sequence[str]:
        return (self.column,)

    def assistants(self) -> Sequence[str]:
        return [name for task in self.tasks.values() for name in task.assistants()]

    def prompt(self, problem: Problem) -> str:
        return self._task(problem).prompt(_plain(problem))

    def label(self, problem: Problem) -> str | None:
        task = self._task(problem)
        require(
            task.label_kind == "structured" or not isinstance(problem.answer, StructuredLabel),
            f"it has a list or a mapping as its label, which {type(task).__name__} cannot read.",
        )
        return _tagged(task.label(_plain(problem)), self._name(problem))

    def hide(self, problem: Problem) -> Problem:
        return self._task(problem).hide(_plain(problem))

    def extract(self, text: str, problem: Problem) -> str | None:
        return _tagged(self._task(problem).extract(text, _plain(problem)), self._name(problem))

    def read(self, turn: Turn, problem: Problem) -> None:
        self._task(problem).read(turn, _plain(problem))
        turn.answer = _tagged(turn.answer, self._name(problem))

    def matches(self, answer: str, label: str) -> bool:
        task = self._task_of(answer, label)
        return task.matches(_inner(answer), _inner(label)) if task else answer == label

    def agree(self, first: str, second: str) -> bool:
        task = self._task_of(first, second)
        return task.agree(_inner(first), _inner(second)) if task else first == second

    def pool(self, answers: Sequence[str | None]) -> Counter[str]:
        if not (task := self._task_of(*answers)):
            return super().pool(answers)
        given = {answer: answer for answer in answers if answer is not None}
        pools = task.pool([answer and _inner(answer) for answer in answers])
        return Counter({given[answer]: count for answer, count in pools.items()})

    def tally(self, answers: Sequence[str | None]) -> Vote:
        if not (task := self._task_of(*answers)):
            return super().tally(answers)
        vote = task.tally([answer and _inner(answer) for answer in answers])
        return replace(vote, answer=next((x for x in answers if x == vote.answer), None))

    def check(self, turn: Turn, problem: Problem) -> bool | None:
        is_right = self._task(problem).check(own := _plain_turn(turn), _plain(problem))
        turn.grader_failed = own.grader_failed
        return is_right

    def well_formed(self, turn: Turn, problem: Problem) -> bool:
        return self._task(problem).well_formed(_plain_turn(turn), _plain(problem))

    def withhold(self, turn: Turn, problem: Problem) -> str:
        return self._task(problem).withhold(_plain_turn(turn), _plain(problem))

    def prepare(self, episodes: Sequence[Episode]) -> None:
        for name, originals in self._by_task(episodes).items():
            self.tasks[name].prepare(copies := [*map(_plain_episode, originals)])
            for original, copy in zip(originals, copies, strict=True):
                for turn, prepared in zip(original.turns, copy.turns, strict=True):
                    turn.answer = _tagged(prepared.answer, name)

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        return {
            key: value
            for name, own in self._by_task(episodes).items()
            for key, value in self.tasks[name].metrics([*map(_plain_episode, own)]).items()
        }

    def label_reward(self, turn: Turn, problem: Problem) -> float | None:
        return self._task(problem).label_reward(_plain_turn(turn), _plain(problem))

    def extra_scores(self, turn: Turn, problem: Problem) -> dict[str, float]:
        if problem.answer is None or plain_name(self.column) not in problem.fields:
            return {}
        return {f"accuracy_{self._name(problem)}": float(bool(self.check(turn, problem)))}

    def _name(self, problem: Problem) -> str:
        name = problem.fields.get(plain_name(self.column))
        require(name is not None, f"MixtureTask needs each row's task in a column '{self.column}'.")
        require(
            (name := str(name).strip()) in self.tasks,
            f"its {self.column} is '{name}', which is none of MixtureTask's `tasks`. "
            + suggest(name, self.tasks),
        )
        return name

    def _task(self, problem: Problem) -> Task:
        return self.tasks[self._name(problem)]

    def _task_of(self, *answers: str | None) -> Task | None:
        return next((self.tasks[x.task] for x in answers if isinstance(x, _Tagged)), None)

    def _by_task(self, episodes: Sequence[Episode]) -> dict[str, list[Episode]]:
        found = defaultdict(list)
        for episode in episodes:
            found[self._name(episode.problem)].append(episode)
        return found


def _tagged(answer: str | None, task: str) -> _Tagged | None:
    if answer is None:
        return None
    tagged = _Tagged(answer)
    tagged.task, tagged.inner = task, answer
    return tagged


def _inner(answer: str) -> str:
    return answer.inner if isinstance(answer, _Tagged) else answer


def _plain(problem: Problem) -> Problem:
    return replace(problem, answer=problem.answer and _inner(problem.answer))


def _plain_turn(turn: Turn) -> Turn:
    return replace(turn, answer=turn.answer and _inner(turn.answer))


def _plain_episode(episode: Episode) -> Episode:
    return replace(
        episode, problem=_plain(episode.problem), turns=[*map(_plain_turn, episode.turns)]
    )
