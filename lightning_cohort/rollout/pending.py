"""A reply under way. With tools it is several messages, each sampled after the last one's results.

The Sampler asks each reply for its next job or request, and hands it what came back.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lightning_cohort.core.hashing import derive_seed
from lightning_cohort.policies.call_formats import read_calls
from lightning_cohort.policies.handle import ServedPolicy
from lightning_cohort.policies.policy import Policy
from lightning_cohort.policies.template import Messages
from lightning_cohort.records import Message, Request, ToolCall, Turn
from lightning_cohort.rollout.api.response import Response
from lightning_cohort.rollout.engines.base import Completion, Job, Sampling
from lightning_cohort.rollout.tools.toolbox import Result
from lightning_cohort.tasks.replies import THINK_CLOSE, THINK_OPEN


@dataclass(eq=False, kw_only=True)
class PendingReply(ABC):
    """An unfinished reply, with its last message's tool `calls` and the tool `rounds` so far.

    `dropped_stops` are those of `sampling.stop` that are no part of the reply's text.
    """

    turn: Turn
    request: Request
    sampling: Sampling
    seed: int
    max_tokens: int
    tools: Messages = ()
    dropped_stops: tuple[str, ...] = ()
    calls: list[ToolCall] = field(default_factory=list)
    rounds: int = 0
    _before_calls: str = ""

    def add_results(self, results: Sequence[Result]) -> None:
        """Append the tools' results. If they leave no room to go on, the turn is `truncated`."""
        turn, read = self.turn, [call.as_message_part() for call in self.calls if not call.error]
        content = self._before_calls if len(read) == len(self.calls) else turn.prefill + turn.text
        asked = {"role": "assistant", "content": content}
        turn.tool_messages += (
            asked | {"tool_calls": read} if read else asked,
            *(
                {"role": "tool", "name": call.name, "content": result.text}
                for call, result in zip(self.calls, results, strict=True)
            ),
        )
        turn.tool_failures += sum(result.failed for result in results)
        turn.text = turn.prefill = ""
        turn.truncated = not self._continue_after([result.text for result in results])
        self.calls, self.rounds = [], self.rounds + 1

    @abstractmethod
    def _continue_after(self, results: list[str]) -> bool:
        """Put the results in the context, and return whether there is room to go on."""

    @property
    def _next_seed(self) -> int:
        return derive_seed(self.seed, self.rounds) if self.rounds else self.seed

    def until_stop(self, text: str) -> str:
        for stop in self.dropped_stops:
            text = text.partition(stop)[0]
        for stop in self.sampling.stop:  # Keep the stop string: it may close the answer.
            text = "".join(text.partition(stop)[:2])
        return text


@dataclass(eq=False, kw_only=True)
class LocalReply(PendingReply):
    """A loaded policy's reply. Its ids are only appended to, and never tokenized again.

    `is_on_this_rank` is None until the ranks have divided the replies.
    """

    policy: Policy
    is_on_this_rank: bool | None = None
    _last_message_start: int = 0

    @property
    def job(self) -> Job:
        prompt, written = self.turn.prompt_ids, self.turn.token_ids
        context = prompt + written if written else prompt  # `+` would lose an ImagePrompt.
        limit = self.max_tokens - len(written)
        return Job(self.policy.name, context, limit, self._next_seed, may_continue=bool(self.tools))

    def add(self, completion: Completion) -> None:
        turn, chat = self.turn, self.policy.chat
        turn.token_ids += tuple(completion.ids)
        turn.logprobs += tuple(completion.logprobs)
        if turn.tool_mask:
            turn.tool_mask += (True,) * len(completion.ids)
        turn.text = self.until_stop(chat.decode(completion.ids))
        turn.truncated = completion.truncated
        if self.tools and not turn.truncated:
            self._before_calls, self.calls = chat.tool_calls(
                completion.ids, turn.prefill, self.tools
            )

    def set_offsets(self) -> None:
        """Set each token's end in `turn.text`. Tokens of earlier messages get 0."""
        turn, start = self.turn, self._last_message_start
        chat, ids = self.policy.chat, turn.token_ids[start:]
        # The tokens of a given text may open with a space that the text lacks.
        space = int(turn.demonstration and chat.decode(ids) == f" {turn.text}")
        ends = [0] * start + [max(end - space, 0) for end in chat.offsets(ids)]
        turn.offsets = (*(min(end, len(turn.text)) for end in ends[:-1]), len(turn.text))
        turn.offsets = turn.offsets[: len(ends)]  # An empty continuation has no token.

    def _continue_after(self, results: list[str]) -> bool:
        turn, names = self.turn, [call.name for call in self.calls]
        ids, prefill = self.policy.chat.tool_results(
            turn.token_ids[-1], names, results, self.tools, self.request.thinking
        )
        has_room = len(turn.token_ids) + len(ids) < self.max_tokens
        if has_room:
            turn.tool_mask = (turn.tool_mask or (True,) * len(turn.token_ids)) + (False,) * len(ids)
            turn.token_ids += ids
            turn.logprobs += (0.0,) * len(ids)
            turn.prefill = prefill
        self._last_message_start = len(turn.token_ids)
        return has_room


@dataclass(eq=False, kw_only=True)
class ServedReply(PendingReply):
    """A served policy's reply. `messages` are in the form of OpenAI's API."""

    policy: ServedPolicy
    messages: list[Message]

    @property
    def body(self) -> dict[str, Any]:
        """The request's JSON. It has no `stop`, since a server would drop that text."""
        settings, thinking = self.policy.settings, self.request.thinking
        options = {} if thinking is None else {"enable_thinking": thinking}
        body = {
            "messages": self.messages,
            "max_completion_tokens": self.max_tokens,
            "temperature": self.sampling.temperature,
            "top_p": self.sampling.top_p,
            "seed": self._next_seed % 2**31,
            "tools": list(self.tools) or None,
            # OpenAI's own API refuses this field, so it is sent only if the recipe has it.
            "chat_template_kwargs": (settings.chat_template_kwargs or None)
            and settings.chat_template_kwargs | options,
        }
        return {k: v for k, v in (body | settings.api_options).items() if v is not None}

    def add(self, response: Response) -> None:
        turn, text = self.turn, self.until_stop(response.text)
        thinking = f"{THINK_OPEN}{response.thought}{THINK_CLOSE}" if response.thought else ""
        turn.text = self._before_calls = thinking + text
        turn.truncated = response.is_cut and text == response.text
        turn.temperature = response.temperature
        self.max_tokens -= response.tokens
        if self.tools and not turn.truncated and response.tool_calls:
            self._add_calls(response)

    def _add_calls(self, response: Response) -> None:
        self.calls = [_served_call(given["function"]) for given in response.tool_calls]
        parts: list[dict[str, Any]] = []
        for given, call in zip(response.tool_calls, self.calls, strict=True):
            call_id = given["id"] or f"call_{self.rounds}_{len(parts)}"
            # The call is sent as it was read, since a server would refuse malformed arguments.
            parts.append(given | {"id": call_id} | for_api(call.as_message_part()))
        message = {"role": "assistant", "content": response.text, "tool_calls": parts}
        self.messages += [message | response.echoed]

    def _continue_after(self, results: list[str]) -> bool:
        self.messages += [
            {"role": "tool", "tool_call_id": call["id"], "content": result}
            for call, result in zip(self.messages[-1]["tool_calls"], results, strict=True)
        ]
        return self.max_tokens > 0


def for_api(call: dict[str, Any]) -> dict[str, Any]:
    """The API has a call's arguments as JSON, where a chat template has them as a mapping."""
    function = call["function"]
    if isinstance(function["arguments"], str):
        return call
    return call | {"function": function | {"arguments": json.dumps(function["arguments"])}}


def _served_call(function: dict[str, Any]) -> ToolCall:
    [call] = read_calls(lambda text: [(function.get("name"), text)], function.get("arguments", ""))
    return call
