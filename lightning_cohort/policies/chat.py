"""Turn messages into one policy's token ids, and its token ids back into text."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from jinja2 import TemplateError

from lightning_cohort.errors import CohortError, require, suggest
from lightning_cohort.images import ImagePrompt
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.records import Problem
from lightning_cohort.tasks.replies import THINK_CLOSE, THINK_OPEN

_PLACEHOLDER = re.compile(r"(?P<latex>(?<=[\w}^$\\]))?\{(?P<name>[A-Za-z_]\w*)\}")
_IMAGE_MARK = re.compile(r"<image(?:[ _]?\d+)?>")


class Prompt(NamedTuple):
    text: str
    prefill: str
    images: tuple[str | bytes, ...] = ()


class Chat:
    def __init__(self, settings: PolicySettings, source: ModelSource) -> None:
        self._settings = settings
        self._source = source
        self._tokenizer = tokenizer = source.tokenizer
        self._template = settings.chat_template_kwargs.get("chat_template", tokenizer.chat_template)
        for option in settings.chat_template_kwargs.keys() - {"chat_template"}:
            # Jinja ignores a variable that it does not use, and with it a misspelling.
            require(
                re.search(rf"\b{re.escape(option)}\b", str(self._template or "")),
                f"the chat template of '{settings.model}' has no option '{option}'. Correct or "
                "remove it under chat_template_kwargs.",
            )
        added = tokenizer.added_tokens_decoder
        special = {i for i, token in added.items() if token.special}
        self._unspoken = {i for i in special if str(added[i]) not in (THINK_OPEN, THINK_CLOSE)}
        # A chat template writes its own BOS. Without one, the tokenizer's habit decides.
        adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        self._start = (tokenizer.bos_token_id,) if adds_bos and not self._template else ()
        self._turn_end = self._find_turn_end()
        self.end_ids = source.end_ids | set(self._turn_end)

    def render(
        self, prompt: str | list[dict[str, str]], problem: Problem, prefix: str | None = None
    ) -> Prompt:
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        system = self._settings.system_prompt
        system = problem.system if system is None else system
        if system is not None and messages[0]["role"] != "system":
            messages = [{"role": "system", "content": system}, *messages]
        images = tuple(problem.images) if self._source.has_vision else ()
        text = self._apply_template(messages, add_generation_prompt=True, images=len(images))
        if prefix is None:
            prefix = _fill(self._settings.answer_prefix, problem)
        opened = THINK_OPEN if self._template and text.rstrip().endswith(THINK_OPEN) else ""
        return Prompt(text + prefix, opened + prefix, images)

    def encode_prompt(self, prompt: Prompt) -> tuple[int, ...]:
        if not prompt.images:
            return self._start + self._encode(prompt.text)
        options = self._settings.processor_kwargs
        ids = ImagePrompt(
            self._source.process(prompt.text, prompt.images, options).input_ids[0].tolist()
        )
        ids.text, ids.images, ids.options = prompt.text, prompt.images, options
        return ids

    def encode_reply(self, text: str) -> tuple[int, ...]:
        """A scripted reply, ended as the policy would end it."""
        return self._encode(text) + (self._turn_end or tuple(sorted(self.end_ids))[:1])

    def decode(self, ids: Sequence[int]) -> str:
        spoken = [i for i in ids if i not in self._unspoken and i not in self.end_ids]
        return self._tokenizer.decode(spoken, clean_up_tokenization_spaces=False)

    def offsets(self, ids: Sequence[int]) -> list[int]:
        """The length of the text after each token, without tokenizing it again."""
        ends, length, context, done = [], 0, 0, 0
        for index in range(1, len(ids) + 1):
            # Decoded behind its predecessor, since a token may lose its space at the start.
            before, after = self.decode(ids[context:done]), self.decode(ids[context:index])
            if len(after) > len(before) and not after.endswith("\N{REPLACEMENT CHARACTER}"):
                length, context, done = length + len(after) - len(before), done, index
            ends.append(length)
        return ends

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _apply_template(
        self, messages: list[dict[str, str]], add_generation_prompt: bool, images: int = 0
    ) -> str:
        if not (self._template or images):
            return "\n\n".join(message["content"] for message in messages) + "\n"
        try:
            return (self._source.processor if images else self._tokenizer).apply_chat_template(
                _with_images(messages, images) if images else messages,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                **self._settings.chat_template_kwargs,
            )
        except (TemplateError, ValueError) as error:
            raise CohortError(
                f"the chat template of '{self._settings.model}' refuses the messages: {error}. "
                "If it has no system role, remove system_prompt."
            ) from None

    def _find_turn_end(self) -> tuple[int, ...]:
        """The special token that closes an assistant message, which some configs leave out."""
        marker = "\N{SECTION SIGN}"
        chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": marker}]
        after = self._apply_template(chat, add_generation_prompt=False).rpartition(marker)[2]
        return tuple(i for i in self._encode(after.strip())[:1] if i in self._unspoken)


def _with_images(messages: list[dict[str, str]], count: int) -> list[dict[str, Any]]:
    """They go where the first user message says <image>, if it does so for each, or before it."""
    first = next(message for message in messages if message["role"] == "user")
    chat = []
    for message in messages:
        texts, parts = _IMAGE_MARK.split(message["content"]), list[dict[str, str]]()
        numbers = re.findall(r"\d+", " ".join(_IMAGE_MARK.findall(message["content"])))
        in_order = numbers in ([], [str(number + 1) for number in range(count)])
        if message is not first or len(texts) != count + 1 or not in_order:
            whole = message["content"].replace("<image>", "")  # A numbered mark stays as words.
            texts = [""] * (count if message is first else 0) + [whole]
        for text in texts:
            parts += [{"type": "image"}, {"type": "text", "text": text}][: 1 + bool(text)]
        chat.append({"role": message["role"], "content": parts[1:]})
    return chat


def _fill(template: str, problem: Problem) -> str:
    """Fill in `{column}`, and leave LaTeX's braces alone."""
    values = {**problem.fields, "question": problem.question}

    def value(match: re.Match[str]) -> str:
        name = match["name"]
        if name not in values and match["latex"] is None:
            hint = suggest(name, values)
            raise CohortError(f"answer_prefix names {{{name}}}, which {problem.id} lacks. {hint}")
        return str(values.get(name, match.group()))

    return _PLACEHOLDER.sub(value, template)
