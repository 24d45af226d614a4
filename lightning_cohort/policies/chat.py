"""Turn messages into one policy's token ids, and its token ids back into text."""

import json
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, dropwhile, islice
from typing import NamedTuple

from lightning_cohort.core.errors import CohortError, suggest
from lightning_cohort.core.images import ImagePrompt
from lightning_cohort.policies.chat_tools import ChatTools
from lightning_cohort.policies.control_tokens import BREAK, ControlTokens
from lightning_cohort.policies.conversation import conversation
from lightning_cohort.policies.growing_text import GrowingText
from lightning_cohort.policies.prompt_format import DIALOGUE
from lightning_cohort.policies.settings import PolicySettings
from lightning_cohort.policies.source import ModelSource
from lightning_cohort.policies.template import PLACEHOLDER, ChatTemplate, Messages
from lightning_cohort.policies.thinking import Thinking
from lightning_cohort.records import Problem, ToolCall
from lightning_cohort.tasks.replies import THINK_OPEN


class Prompt(NamedTuple):
    """`pieces` are tokenized one by one, so that no control token forms across two of them."""

    pieces: tuple[str, ...]
    prefill: str
    images: tuple[str | bytes, ...] = ()

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class Chat:
    def __init__(self, settings: PolicySettings, source: ModelSource) -> None:
        self._settings = settings
        self._source = source
        self._tokenizer = tokenizer = source.tokenizer
        self.template = ChatTemplate(settings, source)
        self._thinking = Thinking(tokenizer, self.template)
        self._control_tokens = ControlTokens(tokenizer)
        special = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.hidden_ids = special - self._thinking.token_ids
        # A chat template writes its own BOS. Without one, the tokenizer's default decides.
        adds_bos = tokenizer.encode("a")[:1] == [tokenizer.bos_token_id]
        self.start_ids = (tokenizer.bos_token_id,) if adds_bos and not self.template.text else ()
        self._line = self._encode("\n")
        self._adds_space = self._encode("\na") != self._line + self._encode("a")
        self._tools: dict[str, ChatTools] = {}
        self._turn_end = self._find_turn_end()
        self.end_ids = source.end_ids | set(self._turn_end)

    def render(
        self,
        prompt: str | list[dict[str, str]],
        problem: Problem,
        prefix: str | None = None,
        thinking: bool | None = None,
        tools: Messages = (),
    ) -> Prompt:
        images = tuple(problem.images) if self._source.has_vision else ()
        plain = partial(self._control_tokens.broken, has_images=bool(images))
        # The recipe's own system prompt may spell a control token on purpose.
        messages = conversation(prompt, problem, self._settings.system_prompt, plain)
        text = self.template.prompt(messages, len(images), thinking, tools)
        if prefix is None:
            prefix = fill_prefix(self._settings.answer_prefix, problem, plain)
        is_thinking = self._opens_thinking(text)
        prefill = (THINK_OPEN if is_thinking else "") + self._thinking.to_standard(prefix)
        text += self._after_label(self._thinking.to_own(prefix, not is_thinking))
        return Prompt(tuple(text.split(BREAK)), prefill.replace(BREAK, ""), images)

    def tools(self, tools: Messages) -> ChatTools:
        """How this template offers some tools, which are given as JSON schemas."""
        if (key := json.dumps(tools)) not in self._tools:
            ends = [self._tokenizer.decode([token]) for token in self.end_ids]
            self._tools[key] = ChatTools(self.template, tools, [*filter(None, ends)])
        return self._tools[key]

    def tool_calls(
        self, ids: Sequence[int], prefill: str, tools: Messages
    ) -> tuple[str, list[ToolCall]]:
        """A message's text before its tool calls, and the calls. Those in thinking are ignored."""
        raw = partial(self._tokenizer.decode, clean_up_tokenization_spaces=False)
        text, call_format = prefill + raw(ids), self.tools(tools).format
        ends = self._thinking.ends_of_thinking(text)
        for found in call_format.find(text):  # A `</think>` in an argument is only text.
            ends = [end for end in ends if not found.start < end < found.end]
        start = max(ends, default=0)
        before, calls = call_format.parse(text[start:])
        if not calls:
            return "", []
        size = start + len(before)
        count = bisect_right(
            range(len(ids)), size - len(prefill), key=lambda n: len(raw(ids[: n + 1]))
        )
        return prefill[:size] + self.decode(ids[:count]), calls

    def tool_results(
        self,
        last_token: int,
        names: Sequence[str],
        results: Sequence[str],
        tools: Messages,
        thinking: bool | None,
    ) -> tuple[tuple[int, ...], str]:
        """The ids of the tool results up to the next assistant message, and its prefill."""
        plain = [*map(self._control_tokens.broken, results)]
        end, text = self.tools(tools).results(names, plain, thinking)
        pieces = text.split(BREAK)
        if last_token not in self.end_ids:
            pieces.insert(0, end)
        ids = tuple(chain.from_iterable(map(self._encode, pieces)))
        return ids, THINK_OPEN if self._opens_thinking(text) else ""

    def _opens_thinking(self, prompt: str) -> bool:
        standard = self._thinking.to_standard(prompt)
        return bool(self.template.text) and standard.rstrip().endswith(THINK_OPEN)

    def encode_prompt(self, prompt: Prompt) -> tuple[int, ...]:
        if not prompt.images:
            return (*self.start_ids, *chain.from_iterable(map(self._encode, prompt.pieces)))
        # A processor takes one whole text, here and in vLLM.
        text, options = "\N{ZERO WIDTH SPACE}".join(prompt.pieces), self._settings.processor_kwargs
        ids = ImagePrompt(self._source.process(text, prompt.images, options).input_ids[0].tolist())
        ids.text, ids.images, ids.options = text, prompt.images, options
        return ids

    def encode_reply(self, text: str, prefill: str = "") -> tuple[int, ...]:
        """The ids of a given reply, with the policy's own thinking marks and end token."""
        end = self._turn_end or tuple(sorted(self.end_ids))[:1]
        return self.encode_text(text, prefill) + end

    def encode_text(self, text: str, prefill: str = "") -> tuple[int, ...]:
        """The ids of a reply's text. A control token that it spells stays text."""
        own = self._thinking.to_own(self._control_tokens.broken(text), not prefill)
        first, *others = own.split(BREAK)
        if prefill:
            ids = self._encode_mid_text(first)
        else:
            ids = self._encode(first if self._adds_space else self._after_label(first))
        return (*ids, *chain.from_iterable(map(self._encode, others)))

    def _after_label(self, text: str) -> str:
        """The opening of a reply, with the space that a model itself writes after "Assistant:"."""
        return f" {text}" if self.template.format is DIALOGUE and text[:1].strip() else text

    def decode(self, ids: Sequence[int]) -> str:
        """The text without special tokens, and with any thinking between <think> and </think>."""
        return self._thinking.to_standard(self._decode_with_own_marks(ids))

    def offsets(self, ids: Sequence[int]) -> list[int]:
        """The length of the text after each token, without tokenizing it again."""
        growing, ends = GrowingText(self._decode_with_own_marks), []
        for token in ids:
            growing.add(token)
            ends.append(len(growing.text))
        return self._thinking.standard_offsets(self._decode_with_own_marks(ids), ends)

    def reader(self) -> Callable[[Sequence[int], bool], str]:
        """A function that is given a reply's new ids, and whether they are its last.

        It returns as much of the reply's text as no further token can change.
        """
        growing, thinking = GrowingText(self._decode_with_own_marks), self._thinking

        def read(ids: Sequence[int], is_last: bool) -> str:
            for token in ids:
                growing.add(token)
            text = growing.text + growing.rest if is_last else thinking.settled(growing.text)
            return thinking.to_standard(text)

        return read

    def _decode_with_own_marks(self, ids: Sequence[int]) -> str:
        shown = [i for i in ids if i not in self.hidden_ids and i not in self.end_ids]
        return self._tokenizer.decode(shown, clean_up_tokenization_spaces=False)

    def _encode(self, text: str) -> tuple[int, ...]:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _encode_mid_text(self, text: str) -> tuple[int, ...]:
        """Encode without the space that SentencePiece puts at the start of a text."""
        if not self._adds_space:
            return self._encode(text)
        line, ids = self._line, self._encode(f"\n{text}")
        return ids[len(line) :] if ids[: len(line)] == line else self._encode(text)

    def _find_turn_end(self) -> tuple[int, ...]:
        """The special token that closes an assistant message, which some configs leave out."""
        marker = "\N{SECTION SIGN}"
        after = self._encode(self.template.exchange("Hi", marker).partition(marker)[2].strip())
        # A token that also closes the thinking must not end the reply.
        first = islice(dropwhile(self._thinking.token_ids.__contains__, after), 1)
        return tuple(i for i in first if i in self.hidden_ids)


def prefix_columns(template: str) -> set[str]:
    """The columns that an answer prefix cannot do without."""
    names = {match["name"] for match in PLACEHOLDER.finditer(template) if match["latex"] is None}
    return names - {"question"}


def fill_prefix(template: str, problem: Problem, plain: Callable[[str], str] = str) -> str:
    """Fill in `{column}`, and leave LaTeX's braces alone."""
    values = {**problem.fields, "question": problem.question}

    def value(match: re.Match[str]) -> str:
        name = match["name"]
        if name not in values and match["latex"] is None:
            hint = suggest(name, values)
            raise CohortError(f"answer_prefix names {{{name}}}, which {problem.id} lacks. {hint}")
        return plain(str(values.get(name, match.group())))

    return PLACEHOLDER.sub(value, template)
