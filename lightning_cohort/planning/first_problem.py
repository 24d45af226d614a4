"""Show the first prompt and label of data.train, so that a misread file is noticed at once."""

import math
import re
from collections.abc import Container, Iterator, Sequence
from itertools import islice
from textwrap import indent

from lightning_cohort.core.console import say
from lightning_cohort.data.completions import COMPLETION, completion_of, has_completion
from lightning_cohort.data.datamodule import CohortDataModule
from lightning_cohort.policies.chat import Prompt
from lightning_cohort.policies.policy import Policy
from lightning_cohort.records import Problem, plain_name
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.tasks import Task

_DESCRIBED = 8  # Problems that are searched for unused text


def show_first_problem(collector: Collector, data: CohortDataModule) -> None:
    prompt, notes = describe_first_problem(collector, data)
    say(f"The first prompt of data.train:\n{_quoted(prompt)}\n{notes}")


def _quoted(text: str) -> str:
    return indent(text if len(text) <= 1000 else f"{text[:600]} […] {text[-400:]}", "  | ", bool)


def opening_prompts(
    collector: Collector, data: CohortDataModule, policy: Policy, count: int
) -> list[Prompt]:
    """The policy's first prompt for each of up to `count` problems, spread over data.train."""
    task, problems = collector.training_task, data.train_problems
    if not problems:  # The method makes its own, so only the chat template is known.
        return [policy.chat.render("", Problem(""), "")]
    spread = problems[:: math.ceil(len(problems) / count)]
    asked = [task.first_request(policy.name, policy.apply_question_column(p)) for p in spread]
    tools = toolbox.schemas if (toolbox := collector.sampler.toolbox(task)) else ()
    return [
        policy.chat.render(r.prompt or "", r.problem, r.answer_prefix, tools=tools) for r in asked
    ]


def describe_first_problem(collector: Collector, data: CohortDataModule) -> tuple[str, str]:
    policies = list(collector.cohort.local_policies.values())
    first = [policies[0].apply_question_column(p) for p in data.train_problems[:_DESCRIBED]]
    used = {plain_name(policy.settings.question_column) for policy in policies}
    functions = collector.scoring.rewards.functions.values()
    used |= {plain_name(name) for function in functions for name in function.columns}
    used |= {*map(plain_name, [*data.filtered_columns(), *collector.task.unprompted_columns])}
    is_taught = collector.method.requirements.supervised and has_completion(first[0])
    used |= {COMPLETION, "messages"} if is_taught else {COMPLETION}
    prompt, notes = describe_first(collector.training_task, first, policies[0].name, used)
    if is_taught:
        notes += f"\nIts completion, which is trained on:\n{_quoted(completion_of(first[0]))}"
    return prompt, notes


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
    notes = "This problem has no label." if label is None else f"Its label is {label[:80]!r}."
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
    """Each text with words in a cell, less its first characters: a task may strip "A)"."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str) and re.search(r"[^\W\d]{2}", value):
        text = value.replace("\r\n", "\n").strip()
        yield text[min(3, len(text) // 3) :]
