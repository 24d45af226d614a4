"""Read a model's tool calls, and write their results, as its chat template would."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import takewhile
from operator import eq

from lightning_cohort.core.errors import CohortError
from lightning_cohort.policies.call_formats import FORMATS, CallFormat
from lightning_cohort.policies.template import ChatTemplate, Messages
from lightning_cohort.records import Message, ToolCall

_QUESTION = {"role": "user", "content": "(question)"}
_MARK, _RESULT = "(last argument)", "(result)"
_ARGUMENTS = {"count": 12, "words": _MARK}


class ChatTools:
    """A template's format for one set of JSON schemas. Refuses a template without tool use."""

    def __init__(
        self, template: ChatTemplate, tools: Messages, end_tokens: Collection[str]
    ) -> None:
        self._template, self._tools = template, tools
        self._end = re.compile("|".join(map(re.escape, sorted(end_tokens, key=len, reverse=True))))
        self._names = names = [tool["function"]["name"] for tool in tools]
        prompt = template.prompt([_QUESTION], tools=tools)
        if prompt == template.prompt([_QUESTION]) or not all(name in prompt for name in names):
            raise template.fault("has no place for tools")
        self.format = self._find_format(prompt, names[0])
        self._writes_several_calls = False
        with suppress(CohortError):
            self._example(names[:1] * 2, [_RESULT] * 2)
            self._writes_several_calls = True

    def results(
        self, names: Sequence[str], results: Sequence[str], thinking: bool | None
    ) -> tuple[str, str]:
        """The token that ends a message of calls, and the text from there to the next message.

        Both are cut from a made-up exchange, since a template may rewrite a real one's thinking.
        """
        names = [name if name in self._names else "unknown" for name in names]
        if not self._writes_several_calls:  # As Llama 3 and gpt-oss
            names, results = names[:1], ["\n".join(results)]
        with suppress(CohortError):
            return self._example(names, results, thinking)[1:]
        # A template may refuse a result, such as an empty one. This example worked at start-up.
        _, end, after = self._example(self._names[:1], [_RESULT], thinking)
        return end, after.replace(_RESULT, "\n".join(results))

    def _example(
        self, names: Sequence[str], results: Sequence[str], thinking: bool | None = None
    ) -> tuple[str, str, str]:
        """A whole exchange, split at the token that ends the calls."""
        calls = [ToolCall(name) for name in names[:-1]] + [ToolCall(names[-1], _ARGUMENTS)]
        ids = [f"call{number:05d}" for number in range(len(calls))]  # Mistral wants 9 characters.
        asked = [call.as_message_part() | {"id": i} for call, i in zip(calls, ids, strict=True)]
        messages: list[Message] = [_QUESTION]
        messages += [{"role": "assistant", "content": "", "tool_calls": asked}]
        messages += [
            {"role": "tool", "name": name, "tool_call_id": i, "content": result}
            for name, i, result in zip(names, ids, results, strict=True)
        ]
        text = self._template.prompt(messages, thinking=thinking, tools=self._tools)
        if _MARK not in text or not (end := self._end.search(text, text.index(_MARK))):
            raise self._template.fault("does not write a tool call and the token that ends it")
        return text[: end.start()], end[0], text[end.end() :]

    def _find_format(self, prompt: str, name: str) -> CallFormat:
        before, end, after = self._example([name], [_RESULT])
        if _RESULT not in after:
            raise self._template.fault("puts no end token between a tool call and its result")
        # Back to the end of a whole mark, since <think> and <tool_call> begin alike.
        shared = re.sub(r"[^\s>\]]*\Z", "", prompt[: sum(takewhile(bool, map(eq, prompt, before)))])
        wanted = [(name, [*map(str, _ARGUMENTS.values())])]
        for candidate in FORMATS:
            _, calls = candidate.parse(before[len(shared) :] + end)
            if [(c.name, [*map(str, c.arguments.values())]) for c in calls] == wanted:
                return candidate
        raise self._template.fault("writes tool calls in a form that cannot be read here")
