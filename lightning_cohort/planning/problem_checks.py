"""Check a set of problems against the task and the policies, before any weights load."""

import re
from collections.abc import Container, Iterator, Sequence
from itertools import islice

from lightning_cohort.core.console import warn
from lightning_cohort.core.errors import error_context, require
from lightning_cohort.core.images import open_image
from lightning_cohort.data.held_out import HeldOutSet
from lightning_cohort.planning.prompt_checks import check_prompts
from lightning_cohort.planning.reward_checks import check_columns, require_assistant
from lightning_cohort.policies.cohort import Cohort
from lightning_cohort.records import Problem, StructuredLabel
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.tasks import Task

_CHECKED = 5000  # Parsing LaTeX takes milliseconds a label.


def check_problems(collector: Collector, held: HeldOutSet, key: str) -> bool:
    """Check the images, the prompts and the labels, and return whether any label can be read."""
    for text in held.task.data_warnings(held.problems):
        warn(f"{key} {text}")
    for name in held.task.assistants():
        require_assistant(collector, name, type(held.task).__name__)
    with error_context("model.task" if held.task is collector.task else key):
        toolbox = collector.sampler.toolbox(held.task)
    check_columns(collector, held.task, held.problems, key, held.reward_names)
    _check_images(collector.cohort, held.problems, key)
    require(
        not (toolbox and any(p.is_shown_images for p in collector.cohort.local_policies.values())),
        f"{key} has images, which cannot be used with tools. Remove the tools, or leave the images "
        "out with `columns: {images: null}`.",
    )
    for policy in collector.cohort.local_policies.values():
        check_prompts(collector, policy, held, key)
    return _check_labels(held.task, held.problems, key)


def describe_first(
    task: Task, first: Sequence[Problem], policy: str, used: Container[str] = ()
) -> tuple[str, str]:
    """The first prompt, and its label beside the columns of text that the prompts leave out."""
    prompts = [str(task.first_request(policy, problem).prompt or "") for problem in first]
    shown = [
        "\n".join([*(message["content"] for message in problem.dialogue[:-1]), prompt])
        for problem, prompt in zip(first, prompts, strict=True)
    ]
    left_out = dict.fromkeys(
        name
        for problem, prompt in zip(first, shown, strict=True)
        for name, value in task.hide(problem).fields.items()
        if name not in used
        and (texts := [*islice(_texts(value), 3)])
        and not any(text in prompt for text in texts)
    )
    label = task.label(first[0])
    notes = "It has no label." if label is None else f"Its label is {label[:80]!r}."
    if first[0].history:
        notes = f"It follows {len(first[0].history)} earlier messages. {notes}"
    if left_out and not task.is_multi_agent:  # An agent is meant to see only a part.
        notes += (
            f" The prompts leave out the text under {', '.join(left_out)}. To show a column, give "
            f"columns.question a template that names it, as {{{next(iter(left_out))}}}, and the "
            "question's column."
        )
    return prompts[0], notes


def _texts(value: object) -> Iterator[str]:
    """The ends of the texts with words in a cell. A task may drop their starts, as of "A)12"."""
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif isinstance(value, str) and re.search(r"[^\W\d]{2}", value):
        text = value.replace("\r\n", "\n").strip()
        yield text[min(3, len(text) // 3) :]


def _check_images(cohort: Cohort, problems: Sequence[Problem], key: str) -> None:
    pictured = next((problem for problem in problems if problem.images), None)
    if pictured is None:
        return
    text_only = [
        name for name, policy in cohort.local_policies.items() if not policy.source.has_vision
    ]
    require(
        not text_only,
        f"{key}: {pictured.id} has images, which {', '.join(text_only)} cannot see. Use "
        "vision-language models for all the policies. If the text is enough to answer, hide the "
        "images with `columns: {images: null}` in the source, or remove them from a Python object.",
    )
    for policy in (cohort.policies | cohort.averages).values():
        policy.is_shown_images = True
    for problem in problems:
        with error_context(f"{key}: {problem.id}"):
            for image in problem.images:
                open_image(image)


def _check_labels(task: Task, problems: Sequence[Problem], key: str) -> bool:
    def label(problem: Problem) -> str | None:
        with error_context(f"{key}: {problem.id}"):
            return task.label(problem)

    if task.label_kind == "none":
        return False
    for problem in () if task.label_kind == "structured" else problems:
        require(
            not isinstance(problem.answer, StructuredLabel),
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
