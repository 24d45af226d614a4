"""Check a set of problems against the task and the policies, before any weights load."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING

from lightning_cohort.console import warn
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.errors import CohortError, require
from lightning_cohort.evaluation.held_out import HeldOutSet
from lightning_cohort.images import open_image
from lightning_cohort.policies.cohort import blaming
from lightning_cohort.records import Problem
from lightning_cohort.rollout.generator import require_room
from lightning_cohort.tasks import MathTask, Task
from lightning_cohort.tasks.teams.base import TeamTask

if TYPE_CHECKING:
    from lightning_cohort.module import CohortModule

_CHECKED = 5000  # Parsing LaTeX takes milliseconds a label.
_PROCESSED = 8  # A processor takes far longer still.


def check_problems(module: "CohortModule", held: HeldOutSet, key: str) -> bool:
    """Check the images, the prompts and the labels, and return whether any label can be read."""
    fields = held.problems[0].fields
    if isinstance(held.task, MathTask) and (fields.get("choices") or fields.get("options")):
        warn(f"{key} has options, which MathTask does not show. For those, use ChoiceTask.")
    _check_images(module, held.problems, key)
    _check_prompts(module, held, key)
    return _check_labels(held.task, held.problems, key)


def overlap(problems: Sequence[Problem], data: CohortDataModule) -> int:
    """How many were trained on, whatever their letter case and spacing."""

    def essence(problem: Problem) -> tuple[object, ...]:
        options = problem.fields.get("choices") or problem.fields.get("options")
        return "".join(problem.question.lower().split()), str(options), *problem.images

    try:
        trained = data.train_problems
    except CohortError as error:
        warn(f"Overlap with data.train is not checked: {error}")
        return 0
    return len({*map(essence, problems)}.intersection(map(essence, trained)))


@contextmanager
def _at(key: str, problem: Problem) -> Iterator[None]:
    try:
        yield
    except CohortError as error:
        raise CohortError(f"{key}: {problem.id}: {error}") from None


def _check_images(module: "CohortModule", problems: Sequence[Problem], key: str) -> None:
    bare = [p.id for p in islice(problems, _CHECKED) if "<image" in p.question and not p.images]
    if bare:
        warn(f"{key}: {bare[0]} says <image>, and has none. Name their column in columns.images.")
    if not any(problem.images for problem in problems):
        return
    policies = module.cohort.policies
    blind = [name for name, policy in policies.items() if not policy.source.has_vision]
    if len(blind) == len(policies):
        warn(f"{key} has images, and no policy can see. They get the text alone.")
        return
    require(
        not blind,
        f"{key} has images, which {', '.join(blind)} cannot see. Use vision-language models for "
        "all the policies, or leave the images out with `columns: {images: null}`.",
    )
    for policy in policies.values():
        policy.is_shown_images = True
    for problem in problems:
        with _at(key, problem):
            for image in problem.images:
                open_image(image)


def _check_prompts(module: "CohortModule", held: HeldOutSet, key: str) -> None:
    """Past the first thousands, only a prompt longer than all before it is rendered."""
    reply = held.max_new_tokens or module.rollout.max_new_tokens
    prefix = "" if isinstance(held.task, TeamTask) else None
    for name, policy in module.cohort.policies.items():
        context, longest = policy.source.context_length, 0
        for number, problem in enumerate(held.problems):
            with blaming(name):
                problem = policy.own_wording(problem) if key == "data.train" else problem
            with _at(key, problem):
                message = held.task.prompt(problem)
            if number >= _CHECKED and len(message) <= longest:
                continue
            longest = max(longest, len(message))
            with blaming(name):
                prompt = policy.chat.render(message, problem, prefix)
                # A token has at least one byte, so most prompts need no tokenizing.
                is_long = context and len(prompt.text.encode()) + reply >= context
                if is_long or (prompt.images and number < _PROCESSED):
                    with _at(key, problem):
                        length = len(policy.chat.encode_prompt(prompt))
                    require_room(policy, length, reply, problem)


def _check_labels(task: Task, problems: Sequence[Problem], key: str) -> bool:
    def label(problem: Problem) -> str | None:
        with _at(key, problem):
            return task.label(problem)

    labeled = list(islice((p for p in problems if p.answer is not None), _CHECKED))
    if unreadable := [problem for problem in labeled if label(problem) is None]:
        examples = "; ".join(f"{p.id}: {str(p.answer)[:40]!r}" for p in unreadable[:3])
        warn(
            f"{type(task).__name__} cannot read {len(unreadable)} of the {len(labeled)} labels "
            f"checked in {key}, and treats those problems as unlabeled ({examples})."
        )
    # A task may find its labels in other columns than the answer's, as CodeTask does.
    return len(unreadable) < len(labeled) or any(label(p) for p in problems if p.answer is None)
