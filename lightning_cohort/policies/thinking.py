"""Translate a model's own marks for thinking into <think> and </think>, which the tasks read.

Mistral writes `[THINK]...[/THINK]`, Gemma 4 `<|channel>thought...<channel|>`, and gpt-oss switches
between channels. Only a turn's text is translated. Its token ids stay as they were sampled.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from operator import eq
from typing import Any, NamedTuple

from lightning_cohort.policies import harmony
from lightning_cohort.policies.growing_text import before_partial
from lightning_cohort.policies.template import ChatTemplate
from lightning_cohort.tasks.replies import THINK_CLOSE, THINK_OPEN


class Marks(NamedTuple):
    """`answer_header` opens a reply that has no thinking, in formats that need one."""

    opening: str
    closing: str
    answer_header: str = ""


_FINAL = "<|channel|>final<|message|>"
_HARMONY = Marks("<|channel|>analysis<|message|>", f"<|end|><|start|>assistant{_FINAL}", _FINAL)
# Formats that the names of their tokens do not explain
_CHANNEL_FORMATS = (Marks("<|channel>thought", "<channel|>"), _HARMONY)
_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
_QUESTION, _THOUGHT, _ANSWER = "(question)", "(thought)", "(answer)"


class Thinking:
    """The marks that a model's chat template, response template or vocabulary shows."""

    def __init__(self, tokenizer: Any, template: ChatTemplate) -> None:
        added = {str(token): i for i, token in tokenizer.added_tokens_decoder.items()}
        found = [*_in_template(tokenizer, template), *_declared(tokenizer), *_in_vocabulary(added)]
        found = [m for m in found if THINK_OPEN not in m.opening and THINK_CLOSE not in m.closing]
        self._own = found[0] if found else Marks(THINK_OPEN, THINK_CLOSE)
        self._meanings = {THINK_OPEN: THINK_OPEN, THINK_CLOSE: THINK_CLOSE}
        for opening, closing, header in found:
            self._meanings |= {opening: THINK_OPEN, closing: THINK_CLOSE, header: ""}
        self._meanings.pop("", None)
        parts = {text: i for text, i in added.items() if any(text in m for m in self._meanings)}
        self.token_ids = frozenset(parts.values())
        """The added tokens of which the marks are made."""
        special = [text for text, i in parts.items() if tokenizer.added_tokens_decoder[i].special]
        # Outside a mark, a special token is no text.
        self._meanings = dict.fromkeys(special, "") | self._meanings
        patterns = [*map(re.escape, sorted(self._meanings, key=len, reverse=True))]
        self._is_harmony = _HARMONY in found
        if self._is_harmony:
            headers = [f"(?P<between>{harmony.BETWEEN_MESSAGES})", f"(?P<header>{harmony.HEADER})"]
            patterns = headers + patterns
        self._pattern = re.compile("|".join(patterns))

    def to_standard(self, text: str) -> str:
        pieces, done = [], 0
        for match, meaning in self._marks(text):
            pieces += [text[done : match.start()], meaning]
            done = match.end()
        return "".join(pieces) + text[done:]

    def settled(self, text: str) -> str:
        """A growing text with the model's marks, up to any mark that is still being written."""
        if self._is_harmony:
            return harmony.before_open_header(text)
        return before_partial(text, [k for k, meaning in self._meanings.items() if k != meaning])

    def ends_of_thinking(self, text: str) -> list[int]:
        """Where the text after each thinking block begins, in a text with the model's marks."""
        ends, is_in_call = [], False
        for match, meaning in self._marks(text):
            if match.lastgroup == "header":
                is_in_call = harmony.opens_call(match.group())
            elif meaning == THINK_CLOSE and not is_in_call:
                ends.append(match.end())
        return ends

    def standard_offsets(self, text: str, offsets: Sequence[int]) -> list[int]:
        """Where offsets into `text` lie in `to_standard(text)`. A mark ends with its last token."""
        moved = list(offsets)
        for match, meaning in self._marks(text):
            growth = len(meaning) - len(match.group())
            for index, offset in enumerate(offsets):
                if offset > match.start():
                    moved[index] += growth if offset >= match.end() else match.start() - offset
        return moved

    def _marks(self, text: str) -> Iterator[tuple[re.Match[str], str]]:
        """Each of the model's marks in a text, and the standard text that replaces it."""
        is_thinking = True  # A text that begins with no header continues a prefilled thought.
        for match in self._pattern.finditer(text):
            if match.lastgroup == "header":
                is_thinking = harmony.opens_thinking(match.group())
                yield match, THINK_OPEN if is_thinking else ""
            elif match.lastgroup == "between":
                yield match, THINK_CLOSE if is_thinking else "\n"
            else:
                yield match, self._meanings[match.group()]

    def to_own(self, text: str, opens_reply: bool) -> str:
        """An answer prefix or a scripted reply, as the model would write it."""
        opening, closing, header = self._own
        if not (opens_reply and text) or self.to_standard(text).lstrip().startswith(THINK_OPEN):
            header = ""
        own = text.replace(THINK_OPEN, opening).replace(THINK_CLOSE, closing)
        return own if own.startswith(header) else header + own


def _in_template(tokenizer: Any, template: ChatTemplate) -> Iterator[Marks]:
    """What the template writes around an assistant message's reasoning, if it writes that."""
    whole = template.exchange(_QUESTION, _ANSWER, **dict.fromkeys(_REASONING_FIELDS, _THOUGHT))
    before, _, after = whole.partition(_THOUGHT)
    closing = after.partition(_ANSWER)[0].strip()
    if _ANSWER not in after or not closing:
        return

    def encode(text: str) -> list[int]:
        return tokenizer.encode(text.rpartition(_QUESTION)[2], add_special_tokens=False)

    prompt = encode(template.prompt([{"role": "user", "content": _QUESTION}]))

    def beyond_prompt(ids: list[int]) -> str:
        shared = sum(takewhile(bool, map(eq, prompt, ids)))
        return tokenizer.decode(ids[shared:]).strip()

    ids = encode(before)
    added = [n for n, i in enumerate(ids) if i in tokenizer.added_tokens_decoder]
    # Where the prompt opens the thinking itself, the mark begins at its last added token.
    opening = beyond_prompt(ids) or tokenizer.decode(ids[max(added, default=0) :]).strip()
    header = beyond_prompt(encode(template.exchange(_QUESTION, _ANSWER).partition(_ANSWER)[0]))
    if opening and opening != closing:
        yield Marks(
            opening, closing, header if header != closing and closing.endswith(header) else ""
        )


def _declared(tokenizer: Any) -> Iterator[Marks]:
    fields = (getattr(tokenizer, "response_template", None) or {}).get("fields", {})
    for field in (fields.get(name, {}) for name in _REASONING_FIELDS):
        if isinstance(field.get("open"), str) and isinstance(field.get("close"), str):
            yield Marks(field["open"].strip(), field["close"].strip())


def _in_vocabulary(added: dict[str, int]) -> Iterator[Marks]:
    for marks in _CHANNEL_FORMATS:
        if added.keys() >= set(re.findall("<[^<>]+>", marks.opening + marks.closing)):
            yield marks
    for token in filter(re.compile("think|thought|reasoning", re.IGNORECASE).search, added):
        closings = [re.sub(r"^(\W+)", r"\1/", token), re.sub("start|begin", "end", token)]
        closings.append(re.sub("START|BEGIN", "END", token))
        yield from (Marks(token, text) for text in closings if text != token and text in added)
