"""An export's chat templates: the model's own, and `trained`, which writes the training prompt.

`trained` is trained.jinja, which rewrites the messages as the Sampler does, then the model's own
template, and then the answer prefix.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from lightning_cohort.core.errors import CohortError, first_line
from lightning_cohort.policies.chat import Chat
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.policies.template import PLACEHOLDER, variables_of
from lightning_cohort.records import Problem
from lightning_cohort.run.export_facts import ExportFacts
from lightning_cohort.tasks import jinja

_NEEDS_QUESTION = "The answer prefix needs the bare question. Pass it as the argument question."


@dataclass(frozen=True)
class Templates:
    """The templates by name, and what a caller must know of `trained`.

    Attributes:
        arguments: The template arguments that stand for columns.
        question_arguments: Those of them that the data's question is made from.
        why_unusable: If set, `trained` only raises an error, which says this.
        why_as_written: If set, `trained` needs the task's whole prompt, and `as_written=True`.
    """

    by_name: dict[str, str]
    arguments: list[str] = field(default_factory=list)
    question_arguments: list[str] = field(default_factory=list)
    why_unusable: str = ""
    why_as_written: str = ""

    @property
    def warning(self) -> str:
        if self.why_unusable:
            return _unusable(self.why_unusable)
        return self.why_as_written and _as_written(self.why_as_written)


def chat_templates(facts: ExportFacts, source: ModelSource, chat: Chat) -> Templates:
    """`trained` always exists, since transformers takes an unknown name for a template's text."""
    stored, options = source.tokenizer.chat_template, facts.chat_template_kwargs
    by_name = dict(stored) if isinstance(stored, dict) else {}
    by_name["default"] = _own_template(options, source, chat, has_images=source.has_vision)
    why = facts.why_no_prompt
    if not why:
        prefix, columns = _prefix(facts, chat)
        trained = _trained(facts, source, chat, prefix)
        if not (why := _difference(trained, facts, source, chat, columns)):
            if why := facts.why_no_task_template:
                arguments = sorted(set(map(jinja.argument_name, columns)))
                return Templates(by_name | {"trained": trained}, arguments, why_as_written=why)
            asked, posed = map(_arguments, (facts.question_template, facts.task_template))
            asked = [name for name in asked if name not in facts.possible_columns]
            named = map(jinja.argument_name, filter(None, [*columns, facts.system_column]))
            arguments = sorted({*asked, *posed, *named})
            return Templates(by_name | {"trained": trained}, arguments, asked)
    refusal = f"{{{{ {jinja.failure(_unusable(why))} }}}}"
    return Templates(by_name | {"trained": refusal}, why_unusable=why)


def _arguments(template: str) -> list[str]:
    return sorted(variables_of(template) - {"question", "image_count"})


def _unusable(why: str) -> str:
    return (
        f"The `trained` template cannot write this policy's prompt, and raises an error: {why}. "
        "Prompt the model as the run's recipe does."
    )


def _as_written(why: str) -> str:
    return (
        f"The `trained` template cannot pose a bare question: {why}. Write the task's whole "
        "prompt as the user message, and pass as_written=True. The template adds the rest."
    )


def _own_template(
    options: dict[str, Any], source: ModelSource, chat: Chat, *, has_images: bool, tools: Any = None
) -> str:
    """The text of the template by which the Sampler renders such a prompt."""
    if has_images and "chat_template" not in options:
        try:
            own = source.processor.chat_template
        except CohortError:  # Such a model can only have been trained on text.
            own = None
        if own:
            return own["default"] if isinstance(own, dict) else own
    if chat.template.format and not chat.template.text:
        start = source.tokenizer.decode(chat.start_ids)
        return f"{{{{ {jinja.literal(start)} }}}}{chat.template.format.template}"
    named = options.get("chat_template", source.processor_template)
    return source.tokenizer.get_chat_template(named, tools or None)


def _trained(facts: ExportFacts, source: ModelSource, chat: Chat, prefix: str) -> str:
    options = dict(facts.chat_template_kwargs)
    for_text, for_images = (
        jinja.embedded(_own_template(options, source, chat, has_images=x, tools=facts.tools))
        for x in (False, source.has_vision)
    )
    if for_images != for_text:
        for_text = f"{{% if image_count %}}{for_images}{{% else %}}{for_text}{{% endif %}}"
    form = chat.template.find_form(("system", "user")) if chat.template.text else None
    options.pop("chat_template", None)
    options |= {"tools": facts.tools} if facts.tools else {}
    options |= {
        "trained_system": facts.system_prompt,
        "trained_history": facts.shared_history,
        "trained_has_vision": source.has_vision,
        "trained_folds_system": bool(form and form.system_as_user),
        "trained_takes_parts": bool(form and form.content_as_parts),
    }
    task = facts.task_template
    if why := facts.why_no_task_template:
        task = f"{{{{ {jinja.failure(_as_written(why))} }}}}"
    row_system = jinja.literal(facts.shared_system)
    if facts.system_column:
        cell = f"{jinja.argument_name(facts.system_column)} | default('', true) | string"
        row_system = f"{cell} | replace('\\r\\n', '\\n') | trim"
    parts = {"QUESTION": facts.question_template or "{{ question }}", "TASK": task}
    frame = Path(__file__).with_name("trained.jinja").read_text("utf-8")
    return "".join(
        [
            *(f"{{%- set {key} = {jinja.literal(value)} %}}\n" for key, value in options.items()),
            f"{{%- set trained_row_system = {row_system} %}}\n",
            re.sub("QUESTION|TASK", lambda mark: jinja.embedded(parts[mark[0]]), frame),
            f"{{%- set trained_prefix = ({prefix}) if trained_opens_reply else '' %}}\n",
            *(for_text, "{{ trained_prefix }}"),
        ]
    )


def _prefix(facts: ExportFacts, chat: Chat) -> tuple[str, list[str]]:
    """An expression for the answer prefix, and the columns that it cannot do without."""
    without, whole = (
        chat.render("Hi", Problem("Hi"), prefix, tools=facts.tools).text
        for prefix in ("", facts.answer_prefix)
    )
    text, parts, columns, done = whole[len(without) :], [], [], 0
    for match in PLACEHOLDER.finditer(text):
        name, argument = match["name"], jinja.argument_name(match["name"])
        if name == "question":
            value = f"(question if question is defined else {jinja.failure(_NEEDS_QUESTION)})"
        elif match["latex"] is None or name in facts.columns:
            value = jinja.required(name)
            columns.append(name)
        else:  # LaTeX, unless the caller has such a column
            value = f"({argument} if {argument} is defined else {jinja.literal(match[0])})"
        parts += [jinja.literal(text[done : match.start()]), value]
        done = match.end()
    return jinja.joined([*parts, jinja.literal(text[done:])]), columns


def _difference(
    trained: str, facts: ExportFacts, source: ModelSource, chat: Chat, columns: list[str]
) -> str:
    """Why the template's ids differ from the Sampler's on a trial prompt, or "" if they do not."""
    problem = Problem(
        "What is 2 + 2?",
        fields=dict.fromkeys(columns, "2 + 2"),
        system=facts.shared_system,
        history=facts.shared_history,
    )
    # The task's own texts are in the trial, since one may spell a control token.
    message = f"{problem.question} {facts.question_template} {facts.task_template}."
    try:
        theirs = source.tokenizer.apply_chat_template(
            [{"role": "user", "content": message}],
            chat_template=trained,
            add_generation_prompt=True,
            return_dict=False,
            as_written=True,
            question=problem.question,
            **{jinja.argument_name(name): value for name, value in problem.fields.items()},
        )
    except (TemplateError, TypeError, ValueError) as error:
        return f"the model's own template fails inside it ({first_line(error)})"
    if tuple(theirs) == chat.encode_prompt(chat.render(message, problem, tools=facts.tools)):
        return ""
    return "it gives other tokens than training did, as when an instruction spells a control token"
