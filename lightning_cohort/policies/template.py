"""Apply a chat template, in a way that loses no message.

Some templates refuse a system message, and some drop a message with no error, such as one whose
content is text where they expect a list of parts. So each sequence of roles is first rendered with
markers for contents, to find a form in which every marker reaches the prompt.
"""

import re
from collections.abc import Sequence
from itertools import product, starmap
from typing import Any, NamedTuple

from jinja2 import Environment, TemplateError, meta

from lightning_cohort.core.console import say
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.policies.prompt_format import DIALOGUE, PLAIN, PromptFormat
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.records import IMAGE_MARK

Messages = Sequence[dict[str, Any]]

PLACEHOLDER = re.compile(r"(?P<latex>(?<=[\w}^$\\]))?\{(?P<name>[A-Za-z_]\w*)\}")
"""A `{column}` in an answer prefix. After a letter or a mark such as ^, it may be LaTeX."""

_REFUSALS = (TemplateError, ValueError, TypeError)


class Form(NamedTuple):
    """How messages are handed to the template."""

    system_as_user: bool
    content_as_parts: bool


class ChatTemplate:
    def __init__(self, settings: PolicySettings, source: ModelSource) -> None:
        self._model, self._source = settings.model, source
        self._options = dict(settings.chat_template_kwargs)
        if source.processor_template and "chat_template" not in self._options:
            self._options["chat_template"] = source.processor_template
        self.text = self._options.get("chat_template", source.tokenizer.chat_template)
        if isinstance(self.text, dict):  # An export's `trained` is of the run that made it.
            self.text = {name: text for name, text in self.text.items() if name != "trained"}
        for option in self._options.keys() - {"chat_template"}:
            # Jinja ignores a variable that it does not use, and with it a misspelling.
            require(
                re.search(rf"\b{re.escape(option)}\b", str(self.text or "")),
                f"the chat template of '{settings.model}' has no option '{option}'. Correct or "
                "remove it under chat_template_kwargs.",
            )
        # A recipe may replace the template by a fixed text, and pose the problem in answer_prefix.
        self._is_fixed_text = "messages" not in str(self.text) and any(
            match["latex"] is None for match in PLACEHOLDER.finditer(settings.answer_prefix)
        )
        self._forms: dict[tuple[tuple[str, ...], bool], Form] = {}
        self.format: PromptFormat | None = None
        """The model's `prompt_format`, or None if it has a chat template of its own."""
        default = self.text.get("default") if isinstance(self.text, dict) else self.text
        if not self.text:
            self.format = DIALOGUE if settings.prompt_format == "dialogue" else PLAIN
        elif str(default).endswith(DIALOGUE.template):  # A merged export keeps its stops.
            self.format = DIALOGUE

    @property
    def stops(self) -> tuple[str, ...]:
        """Texts that end a reply as an end token does, and are no part of it."""
        return self.format.stops if self.format else ()

    def prompt(
        self,
        messages: Messages,
        images: int = 0,
        thinking: bool | None = None,
        tools: Messages = (),
    ) -> str:
        """The text after which the assistant's reply begins."""
        if self.format and not (self.text or images):
            return self._source.tokenizer.apply_chat_template(
                list(messages),
                chat_template=self.format.template,
                tokenize=False,
                add_generation_prompt=True,
            )
        # A tool's result is no message of its own to some templates, so the calls are left out.
        spoken = (m for m in messages if m["role"] != "tool" and "tool_calls" not in m)
        form = self._form(tuple(message["role"] for message in spoken), bool(images))
        try:
            text = self._render(messages, form, images, thinking=thinking, tools=tools)
        except _REFUSALS as error:
            raise self.fault(f"refuses the messages ({first_line(error)})") from None
        results = (m["content"] for m in messages if m["role"] == "tool")
        if any(
            word not in text for result in results for word in re.findall("[a-z]+|[0-9]+", result)
        ):
            raise self.fault("leaves a tool's result out of the prompt")
        return text

    def exchange(self, question: str, reply: str, **fields: str) -> str:
        """Render a question and its finished reply, or return '' if the template cannot."""
        if not self.text:
            return ""
        messages = [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]
        messages[1] |= fields
        try:
            form = self._form(("user", "assistant", "user"), False)
            return self._render(messages, form, add_generation_prompt=False)
        except (CohortError, *_REFUSALS):
            return ""

    def _form(self, roles: tuple[str, ...], has_images: bool) -> Form:
        if (roles, has_images) not in self._forms:
            form = self.find_form(roles, has_images)
            if form.system_as_user and not any(f.system_as_user for f in self._forms.values()):
                say(
                    f"The chat template of '{self._model}' has no system role, so the system "
                    "message opens the first user message."
                )
            self._forms[roles, has_images] = form
        return self._forms[roles, has_images]

    def find_form(self, roles: tuple[str, ...], has_images: bool = False) -> Form:
        """The first form in which no message of these roles is lost."""
        marked = [{"role": role, "content": f"(message {n})"} for n, role in enumerate(roles)]
        can_fold = roles[:2] == ("system", "user")
        faults = []
        folds = (False, True) if can_fold else (False,)
        for form in starmap(Form, product(folds, (False, True))):
            try:
                text = self._render(marked, form, int(has_images))
            except _REFUSALS as error:
                faults.append(f"refuses messages from {', '.join(roles)} ({first_line(error)})")
                continue
            # A template that expects text prints a list of parts as Python would.
            lost = [
                message["role"]
                for message in marked
                if message["content"] not in text or f"{message['content']}'}}" in text
            ]
            if not lost or self._is_fixed_text:
                return form
            faults.append(f"leaves a message of the {lost[0]} out of the prompt")
        raise self.fault(faults[0])

    def _render(
        self,
        messages: Messages,
        form: Form,
        images: int = 0,
        add_generation_prompt: bool = True,
        thinking: bool | None = None,
        tools: Messages = (),
    ) -> str:
        options = self._options | ({} if thinking is None else {"enable_thinking": thinking})
        options |= {"tools": list(tools)} if tools else {}
        if form.system_as_user:
            system, user, *later = messages
            content = "\n\n".join(filter(None, (system["content"], user["content"])))
            messages = [user | {"content": content}, *later]
        if images:
            messages = _with_images(messages, images)
        elif form.content_as_parts:
            messages = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
        return (self._source.processor if images else self._source.tokenizer).apply_chat_template(
            messages, tokenize=False, add_generation_prompt=add_generation_prompt, **options
        )

    def fault(self, what: str) -> CohortError:
        return CohortError(
            f"the chat template of '{self._model}' {what}. Give the policy another template, as "
            "chat_template_kwargs.chat_template."
        )


def variables_of(template: str) -> set[str]:
    """The arguments that a Jinja template reads."""
    return meta.find_undeclared_variables(Environment().parse(template)) - {"raise_exception"}


def _with_images(messages: Messages, count: int) -> Messages:
    """Put the images at their <image> marks if each has one, or else before the first question."""
    asked = [message for message in messages if message["role"] == "user"]
    marks = [mark for message in asked for mark in IMAGE_MARK.findall(message["content"])]
    in_order = re.findall(r"\d+", " ".join(marks)) in ([], [str(n + 1) for n in range(count)])
    is_placed, chat = len(marks) == count and in_order, []
    for message in messages:
        texts, parts = IMAGE_MARK.split(message["content"]), list[dict[str, str]]()
        if not (is_placed and message["role"] == "user"):
            whole = message["content"].replace("<image>", "")  # A numbered mark stays as words.
            texts = [""] * (count if message is asked[0] and not is_placed else 0) + [whole]
        for text in texts:
            parts.append({"type": "image"})
            if text:
                parts.append({"type": "text", "text": text})
        chat.append(message | {"content": parts[1:]})
    return chat
