"""Check a set of problems against the task and the policies, before any weights load."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import error_context, require
from lightning_cohort.core.images import open_image
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.planning.prompt_checks import check_prompts
from lightning_cohort.planning.reward_checks import check_columns, require_assistant
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.records import Problem, StructuredLabel
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.rollout.visible_columns import VisibleColumns
from lightning_cohort.tasks import Task

_CHECKED = 5000  # Parsing LaTeX takes milliseconds a label.


class Findings(NamedTuple):
    has_images: bool
    has_labels: bool


def check_problems(
    collector: Collector, columns: VisibleColumns, held: HeldOutSet, key: str
) -> Findings:
    """Check the columns, the images, the prompts and the labels."""
    for name in held.task.assistants():
        require_assistant(collector, name, type(held.task).__name__)
    with error_context("model.task" if held.task is collector.task else key):
        toolbox = collector.sampler.toolbox(held.task)
    if not held.problems:  # The method makes its own.
        return Findings(has_images=False, has_labels=False)
    for text in held.task.data_warnings(held.problems):
        warn(f"{key} {text}")
    check_columns(collector, columns, held, key)
    has_images = _check_images(collector.cohort, held.problems, key)
    require(
        not (toolbox and has_images),
        f"{key} has images, which cannot be used with tools. Remove the tools, or leave the images "
        "out with `columns: {images: null}`.",
    )
    for policy in collector.cohort.local_policies.values():
        check_prompts(collector, policy, held, key, has_images)
    return Findings(has_images, _check_labels(held.task, held.problems, key))


def _check_images(cohort: Cohort, problems: Sequence[Problem], key: str) -> bool:
    pictured = next((problem for problem in problems if problem.images), None)
    if pictured is None:
        return False
    text_only = [
        name for name, policy in cohort.local_policies.items() if not policy.source.has_vision
    ]
    require(
        not text_only,
        f"{key}: {pictured.id} has images, which {', '.join(text_only)} cannot see. Use "
        "vision-language models for all the policies. If the text is enough to answer, hide the "
        "images with `columns: {images: null}` in the source, or remove them from a Python object.",
    )
    for problem in problems:
        with error_context(f"{key}: {problem.id}"):
            for image in problem.images:
                open_image(image)
    return True


def _check_labels(task: Task, problems: Sequence[Problem], key: str) -> bool:
    def label(problem: Problem) -> str | None:
        with error_context(f"{key}: {problem.id}"):
            return task.label(problem)

    if task.label_kind == "none":
        return False
    for problem in problems:
        require(
            task.label_kind == "structured" or not isinstance(problem.answer, StructuredLabel),
            f"{key}: {problem.id} has a list or a mapping as its label, which "
            f"{type(task).__name__} cannot read. For several accepted answers, use QATask. "
            "Otherwise convert the column, or name another under columns.answer.",
        )
    labeled = list(islice((p for p in problems if p.answer is not None), _CHECKED))
    if unreadable := [problem for problem in labeled if label(problem) is None]:
        examples = "; ".join(f"{p.id}: {str(p.answer)[:40]!r}" for p in unreadable[:3])
        warn(
            f"{type(task).__name__} cannot read {len(unreadable)} of the {len(labeled)} labels "
            f"checked in {key}, and treats those problems as unlabeled ({examples})."
        )
    # A task may find its labels in other columns than the answer's, as CodeTask does.
    return len(unreadable) < len(labeled) or any(label(p) for p in problems if p.answer is None)
