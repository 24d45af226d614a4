"""Find the templates for a run's questions and prompts, and check them on its own rows.

Each result is some fields of `ExportFacts`.
"""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from jinja2 import TemplateError

from lightning_cohort.core.describe import describe, map_text
from lightning_cohort.core.errors import CohortError, first_line
from lightning_cohort.core.masking import masked, masked_texts
from lightning_cohort.data import question_templates as questions
from lightning_cohort.planning.chat_templates import chat_templates
from lightning_cohort.policies.policy import Policy
from lightning_cohort.policies.template import variables_of
from lightning_cohort.records import Problem
from lightning_cohort.rollout.collector import Collector
from lightning_cohort.run.export_facts import NOT_STORED, ExportFacts
from lightning_cohort.tasks import Task
from lightning_cohort.tasks.jinja import argument_name


class Rows:
    """Some of a run's problems, each with the message and the arguments that a user would give.

    Attributes:
        template: The Jinja that gave every question. Empty if the message is the question.
        is_whole: False if none was found, so that the user must build the question.
    """

    def __init__(self, problems: Sequence[Problem], sources: Sequence[Any], tokenizer: Any) -> None:
        self.problems, self._tokenizer = problems, tokenizer
        self.template, self.is_whole = "", True
        self.messages = [problem.question for problem in problems]
        if not any(problem.prompt_columns for problem in problems):
            return
        self.is_whole = False
        for named in dict.fromkeys(map(questions.named_template, sources)):
            template = questions.from_template(named) if named else questions.from_rows(problems)
            with suppress(Exception):  # A row may lack a column, or have been edited from Python.
                messages = [questions.message_of(problem, named) for problem in problems]
                if self._gives_questions(template, messages):
                    self.template, self.messages, self.is_whole = template, messages, True
                    return

    def _gives_questions(self, template: str, messages: Sequence[str]) -> bool:
        used = variables_of(template)
        return all(
            self.render(template, used, _by_argument(questions.cells_of(problem)), message)
            == problem.question
            for problem, message in zip(self.problems, messages, strict=True)
        )

    def render(self, template: str, used: set[str], given: Mapping[str, Any], question: str) -> str:
        arguments = {key: given[key] for key in used & given.keys()} | {"question": question}
        chat = [{"role": "user", "content": ""}]
        return self._tokenizer.apply_chat_template(
            chat, chat_template=template, tokenize=False, **arguments
        )


def task_template(collector: Collector, rows: Rows) -> dict[str, Any]:
    """The task's template, if it gives the task's own prompt for every one of the problems."""
    task = collector.task
    name, settings = type(task).__name__, task.tool_settings
    if type(task).play is not Task.play:
        return {"why_no_task_template": f"{name} plays a problem with prompts of its own"}
    if settings and hasattr(settings.example_environment, "reset"):
        return {"why_no_task_template": "the environment's `reset` may add to each prompt"}
    missing = {"why_no_task_template": f"{name} writes its prompt by code that is no template"}
    try:
        task = copy.deepcopy(task)  # Its prompts may draw from a generator that training uses.
    except Exception as error:
        why = f"{name} cannot be copied, to find its template without changing it"
        return {"why_no_task_template": why, "error": _error_text(error)}
    try:
        labeled = [_prepared(collector, task, problem) for problem in rows.problems]
        examples = [*map(task.hide, labeled)] or [Problem("What is 2 + 2?")]
        template = task.prompt_template(examples)
        shown = examples if collector.method.labels == "hidden" else [*examples, *labeled]
        if not (template and _gives_prompts(template, task, shown, rows)):
            return missing
    except Exception as error:  # The task's code is given markers, and may raise anything.
        return missing | {"error": _error_text(error)}
    if _shows_a_masked_value(collector.task, template):
        return {"why_no_task_template": f"the prompt of {name} {NOT_STORED}"}
    return {"task_template": template}


def _prepared(collector: Collector, task: Task, problem: Problem) -> Problem:
    """The problem as the Collector has it, before any label is hidden."""
    prepared = replace(problem, row=collector.row_of(problem, task))
    with suppress(CohortError):  # A label that cannot be read is no fault of the template's.
        prepared.answer = task.label(problem)
    return prepared


def _gives_prompts(template: str, task: Task, examples: Sequence[Problem], rows: Rows) -> bool:
    used = variables_of(template)

    def rendered(example: Problem) -> str:
        given = _by_argument(task.template_arguments(example))
        given["image_count"] = len(example.images)
        return rows.render(template, used, given, example.question)

    return all(rendered(example) == task.prompt(example) for example in examples)


def _shows_a_masked_value(task: Task, template: str) -> bool:
    """Whether the template holds a secret or a variable's value, among the task's arguments."""
    given, kept = set[str](), set[str]()
    map_text(describe(task), given.add)
    map_text(masked(describe(task), "model.task"), kept.add)
    words = (json.dumps(text.strip(), ensure_ascii=False)[1:-1] for text in given - kept)
    return masked_texts(template) != template or any(word in template for word in words if word)


def earlier_messages(problems: Sequence[Problem], has_system_prompt: bool) -> dict[str, Any]:
    """The system message and the turns that all rows share, and which of the two vary."""
    parts: dict[str, list[Any]] = {"history": [list(problem.history) for problem in problems]}
    if not has_system_prompt:
        parts["system"] = [problem.system for problem in problems]
    # With one question, nothing shows that a part is the prompt's and not the row's own.
    has_several = len({problem.question for problem in problems}) > 1
    found: dict[str, Any] = {"varying": []}
    for part, values in parts.items():
        if not any(values):
            continue
        plain = json.loads(json.dumps(masked_texts(values[0]), default=repr))
        if has_several and all(value == plain for value in values):
            found[f"shared_{part}"] = plain
        else:
            found["varying"].append(part)
    if "system" in found["varying"]:
        found["system_column"] = next(filter(None, map(questions.system_column, problems)), "")
    return found


def whole_check(
    facts: ExportFacts, policy: Policy, collector: Collector, rows: Rows, picked: Sequence[int]
) -> dict[str, Any]:
    """Compare `trained`, given the `picked` rows as its card says, with the Sampler's prompts."""
    if facts.why_no_prompt or facts.why_no_task_template or not picked:
        return {}
    try:
        outcomes = list(_outcomes(facts, policy, collector, rows, picked))
    except Exception as error:  # A run must not fail for the sake of its export.
        return {"error": _error_text(error)}
    if False in outcomes:
        count = f"{outcomes.count(False)} of the {len(outcomes)} rows tried"
        return {"why_no_prompt": f"it gave another prompt than the run did for {count}"}
    if refusals := [each for each in outcomes if isinstance(each, TemplateError)]:
        caveat = f"The template raised an error for {len(refusals)} of {len(outcomes)} rows tried."
        return {"caveats": [*facts.caveats, caveat], "error": _error_text(refusals[0])}
    return {"checked": len(outcomes) if rows.is_whole else 0}


def _outcomes(
    facts: ExportFacts, policy: Policy, collector: Collector, rows: Rows, picked: Sequence[int]
) -> Iterator[bool | TemplateError]:
    templates = chat_templates(facts, policy.source, policy.chat)
    if templates.why_unusable:
        return
    start = policy.source.tokenizer.decode(policy.chat.start_ids)
    task = copy.deepcopy(collector.task)
    for index in picked:
        problem = task.hide(rows.problems[index])
        posed = task.hide(_prepared(collector, task, rows.problems[index]))
        given = _by_argument({**posed.fields, **task.template_arguments(posed)})
        cells = _by_argument(questions.cells_of(problem))
        given |= {name: cells[name] for name in templates.question_arguments if name in cells}
        try:
            found = policy.source.tokenizer.apply_chat_template(
                _chat(problem, rows.messages[index], facts, policy.source.has_vision),
                chat_template=templates.by_name["trained"],
                add_generation_prompt=True,
                tokenize=False,
                **{name: given[name] for name in templates.arguments if name in given},
            )
        except TemplateError as error:
            yield error
        else:
            prompt = policy.chat.render(task.prompt(posed), posed, tools=facts.tools)
            yield found == start + prompt.text


def _chat(problem: Problem, message: str, facts: ExportFacts, has_vision: bool) -> list[Any]:
    """A row's messages, without the parts that the template holds or takes as an argument."""
    chat: list[Any] = []
    is_argument = facts.system_column and facts.system_column == questions.system_column(problem)
    if "system" in facts.varying and problem.system is not None and not is_argument:
        chat.append({"role": "system", "content": problem.system})
    if "history" in facts.varying:
        chat += problem.history
    images = [{"type": "image"} for _ in problem.images if has_vision]
    return [*chat, {"role": "user", "content": [*images, {"type": "text", "text": message}]}]


def _by_argument(columns: Mapping[str, Any]) -> dict[str, Any]:
    return {argument_name(str(name)): value for name, value in columns.items()}


def _error_text(error: Exception) -> str:
    return masked_texts(f"{type(error).__name__}: {first_line(error)}")
