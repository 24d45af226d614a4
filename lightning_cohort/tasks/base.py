"""The interface of a task, with the grading and voting that all tasks share."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from lightning_cohort.core.describe import RemembersArguments
from lightning_cohort.records import VERL_LABEL, Episode, Generate, Problem, Request, Teams, Turn
from lightning_cohort.tasks.prompt_templates import traced
from lightning_cohort.tasks.replies import answer_text, thinking_is_tidy
from lightning_cohort.tasks.tool_settings import ToolSettings
from lightning_cohort.tasks.withholding import withhold

Answers = Sequence[Sequence[str | None]]
"""One policy's group of answers to each of several problems."""


class GradingError(Exception):
    """The label, the tests or the machine failed. The reply is neither right nor wrong."""


@dataclass(frozen=True)
class Vote:
    """A plurality vote. `answer` is None on a tie or with no answers.

    `share` is the winner's fraction of all the samples, including those with no answer.
    """

    answer: str | None
    share: float


@dataclass(frozen=True)
class Evaluation:
    """The argument of `Task.play`: who plays a batch of held-out problems, and how often.

    Attributes:
        samples: Replies from each team, or repeats of a team's game.
        whole_set: The held-out set that the batch comes from.
        answer: `Method.answer`, which has each team answer single questions.
    """

    teams: Teams
    samples: int
    whole_set: Sequence[Problem]
    answer: Callable[[Sequence[Problem], Generate, Teams, int], list[Episode]]


class Task(RemembersArguments, ABC):
    """Poses a problem, and extracts and grades its answer. Only `extract` must be written.

    Example:
        class YesOrNo(Task):
            def extract(self, text, problem):
                last = text.lower().split()[-1].strip(".!")
                return last if last in ("yes", "no") else None
    """

    is_multi_agent: ClassVar[bool] = False
    """Whether a problem is a game for several agents, with scores of its own and no one answer."""

    is_transfer: ClassVar[bool] = False
    """Whether the task's accuracy counts in `transfer/<policy>/sum`, the CoSIR paper's score."""

    label_kind: ClassVar[Literal["text", "structured", "none"]] = "text"
    """The labels that the task reads. A structured one may be a list or a mapping, as JSON."""

    @property
    def tool_settings(self) -> ToolSettings | None:
        """The task's settings for tools, if it offers any."""
        if isinstance(self, ToolSettings) and (self.tools or self.environment_factory):
            return self
        return None

    @property
    def unprompted_columns(self) -> Sequence[str]:
        """Columns that the task reads but leaves out of the prompt."""
        return ()

    def play(
        self, problems: Sequence[Problem], generate: Generate, evaluation: Evaluation
    ) -> list[Episode]:
        """Play held-out problems, and return their episodes. The method never sees the labels."""
        hidden = [self.hide(problem) for problem in problems]
        episodes = evaluation.answer(hidden, generate, evaluation.teams, evaluation.samples)
        for episode, problem in zip(episodes, problems, strict=True):
            episode.problem = problem
        return episodes

    def assistants(self) -> Sequence[str]:
        """The names under model.assistants that the task calls, for the start-up checks."""
        return []

    @property
    def is_stochastic(self) -> bool:
        """Whether the task sets a temperature of its own, so that even a greedy run samples."""
        return False

    def first_request(self, policy: str, problem: Problem) -> Request:
        """The request that opens a problem, for the start-up checks and `plan` to measure."""
        return Request(policy, problem, prompt=self.prompt(problem))

    def data_warnings(self, problems: Sequence[Problem]) -> Iterable[str]:
        """Start-up warnings on a data set. Each is printed after its key, such as `data.train`."""
        return ()

    def extra_scores(self, turn: Turn, problem: Problem) -> dict[str, float]:
        """Further scores of a reply, such as F1, which training and validation log by name."""
        return {}

    def reward_for_label(self, turn: Turn, problem: Problem) -> float | None:
        """GRPO's reward for a reply; None leaves it out. Override this for partial credit."""
        correct = self.check(turn, problem)
        return None if correct is None else float(correct)

    def cluster_of(self, problem: Problem) -> str | None:
        """A name for related problems, which confidence intervals then count as one."""
        return None if (name := problem.fields.get("cluster")) is None else str(name)

    def prompt(self, problem: Problem) -> str:
        """The user message that poses the problem."""
        return problem.question

    def prompt_template(self, examples: Sequence[Problem]) -> str | None:
        """`prompt` as Jinja over `question` and the columns, for an export. None if it has none.

        The default suits a prompt that only puts text around those. A run checks the result on
        its problems, the `examples`, and keeps no template that differs from `prompt`.
        """
        return traced(self.prompt, examples[0])

    def template_arguments(self, problem: Problem) -> Mapping[str, Any]:
        """The columns that `prompt_template` is given for a problem."""
        return problem.fields

    @abstractmethod
    def extract(self, text: str, problem: Problem) -> str | None:
        """The answer in a finished reply, whose thinking has been removed. None if it has none."""

    def extract_unfinished(self, text: str, problem: Problem) -> str | None:
        """The answer in a reply that the token limit cut off.

        Return only a complete, marked answer: half-finished working must not become a vote.
        """
        return None

    def label(self, problem: Problem) -> str | None:
        """The problem's label in the form of an answer. None if it has none or is unreadable."""
        return problem.answer

    def hide(self, problem: Problem) -> Problem:
        """The problem as a label-free method may see it."""
        fields = {name: value for name, value in problem.fields.items() if name != VERL_LABEL}
        return replace(problem, answer=None, fields=fields)

    def matches(self, answer: str, label: str) -> bool:
        """Whether `answer` is right, given `label`. May raise `GradingError`."""
        return answer == label

    def agree(self, first: str, second: str) -> bool:
        """Whether two answers are the same one. Unlike `matches`, this is symmetric."""
        return self.matches(first, second) and self.matches(second, first)

    def read(self, turn: Turn, problem: Problem) -> None:
        """Set `turn.answer` from the turn's text."""
        extract = self.extract_unfinished if turn.truncated else self.extract
        text = answer_text(turn.text, turn.prefill)
        try:
            turn.answer = extract(text, problem) if text.strip() else None
        except GradingError:
            turn.grader_failed = True

    def prepare(self, episodes: Sequence[Episode]) -> None:
        """Do a batch's slow grading in advance. Each rank is given a share of the episodes.

        To keep a result, replace `turn.answer` by an `Answer` that holds it. All ranks get that.
        """

    def metrics(self, episodes: Sequence[Episode]) -> dict[str, float]:
        """The task's own diagnostics of a step, logged under `train/`."""
        return {}

    def well_formed(self, turn: Turn, problem: Problem) -> bool:
        """Whether a reply is finished, has at most one thinking block, and marks its answer."""
        return (
            turn.answer is not None
            and not turn.truncated
            and thinking_is_tidy(turn.text, turn.prefill)
            and self.has_marked_answer(answer_text(turn.text, turn.prefill), problem)
        )

    def withhold(self, turn: Turn, problem: Problem) -> str:
        """A turn's working, for another policy to read: no thinking, and no final answer."""
        return withhold(answer_text(turn.text, turn.prefill), turn.answer)

    def check(self, turn: Turn, problem: Problem) -> bool | None:
        """Whether `turn.answer` is right. None if there is no label, or the grader failed."""
        if problem.answer is None or turn.grader_failed or not turn.expects_answer:
            return None
        try:
            return turn.answer is not None and self.matches(turn.answer, problem.answer)
        except GradingError:
            turn.grader_failed = True
            return None

    def pool(self, answers: Sequence[str | None]) -> Counter[str]:
        """Count the answers. Equivalent ones are counted together, under the commonest spelling."""
        spellings = Counter(answer for answer in answers if answer is not None)
        pools: list[list[str]] = []
        # Agreement need not be transitive: 50% agrees with both 50 and 0.5. So an answer must
        # agree with a whole pool, and answers are taken in an order that ignores the samples'.
        for answer in sorted(spellings, key=lambda text: (-spellings[text], len(text), text)):
            fitting = (p for p in pools if all(agree_or_false(self, answer, other) for other in p))
            if pool := next(fitting, None):
                pool.append(answer)
            else:
                pools.append([answer])
        return Counter({pool[0]: sum(spellings[answer] for answer in pool) for pool in pools})

    def tally(self, answers: Sequence[str | None]) -> Vote:
        """The plurality vote over answers that have been read. None stands for no answer."""
        top = self.pool(answers).most_common(2)
        if not top or (len(top) == 2 and top[0][1] == top[1][1]):
            return Vote(None, 0.0)
        return Vote(top[0][0], top[0][1] / len(answers))

    def grade(self, reply: str, label: str) -> bool:
        """Whether a finished reply is right."""
        problem, turn = Problem("", label), Turn("", reply)
        problem.answer = self.label(problem)
        self.read(turn, problem)
        return bool(self.check(turn, problem))

    def vote(self, replies: Sequence[str]) -> str | None:
        """The answer that most finished replies give. None on a tie or if none has an answer."""
        turns = [Turn("", reply) for reply in replies]
        for turn in turns:
            self.read(turn, Problem(""))
        return self.tally([turn.answer for turn in turns]).answer

    def has_marked_answer(self, text: str, problem: Problem) -> bool:
        """For `well_formed`: whether the text marks its answer as the prompt asks, as by a box."""
        return True


def winning_turn(task: Task, turns: Sequence[Turn]) -> Turn:
    """The first reply that gives the commonest answer. On a tie, `pool`'s first answer wins."""
    votes = task.pool([turn.answer for turn in turns]).most_common(1)
    answered = [turn for turn in turns if turn.answer is not None]
    return next((turn for turn in answered if not votes or turn.answer == votes[0][0]), turns[0])


def agree_or_false(task: Task, first: str | None, second: str | None) -> bool:
    """`task.agree`, but False if either answer is None or the grader fails."""
    with suppress(GradingError):
        return first is not None and second is not None and task.agree(first, second)
    return False
