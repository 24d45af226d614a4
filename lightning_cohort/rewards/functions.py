"""Call a reward function as TRL's GRPOTrainer does, and check what it returns."""

import inspect
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from copy import deepcopy
from decimal import Decimal
from typing import Any, NamedTuple

from lightning_cohort.core.callables import failure
from lightning_cohort.core.errors import CohortError, require
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.data.messages import last_role
from lightning_cohort.records import Message, Problem, Turn

KEYWORDS = (
    *("prompts", "completions", "completion_ids", "trainer_state", "log_extra", "log_metric"),
    "environments",
)
_LARGEST = 1e30


class Scored(NamedTuple):
    """A reply to be scored. Its problem's `row` holds only the columns that it may be scored by."""

    turn: Turn
    problem: Problem
    environment: Any = None


class Inputs:
    """The arguments for one batch of replies, and the metrics that the functions log."""

    def __init__(self, replies: Sequence[Scored], trainer_state: Any, has_tools: bool) -> None:
        self.replies = replies
        self.metrics: dict[str, list[float]] = defaultdict(list)
        self._state = trainer_state
        self.has_messages = has_tools or any(_is_conversational(r.problem) for r in replies)

    def keywords(self, as_messages: bool) -> dict[str, Any]:
        turns, problems, environments = zip(*self.replies, strict=True)
        names = dict.fromkeys(name for problem in problems for name in problem.row)
        # Copies, since a function may change a cell that later steps read again.
        found: dict[str, Any] = {k: [deepcopy(p.row.get(k)) for p in problems] for k in names}
        found |= {
            "prompts": [deepcopy(p.dialogue) if as_messages else p.question for p in problems],
            "completions": [_messages(t) if as_messages else t.prefill + t.text for t in turns],
            "completion_ids": [list(turn.token_ids) for turn in turns],
            "trainer_state": self._state,
            "log_extra": self._log_extra,
            "log_metric": lambda name, value: self.metrics[name].append(float(value)),
        }
        if any(environment is not None for environment in environments):
            found["environments"] = list(environments)
        return found

    def _log_extra(self, column: str, values: Sequence[Any]) -> None:
        for reply, value in zip(self.replies, values, strict=True):
            reply.turn.notes[column] = value


class RewardFunction:
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        parameters = inspect.signature(function).parameters.values()
        self._takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
        named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._named = {p.name for p in named}
        # Whether it needs each column that it names. A `partial` has filled in its keywords.
        known = (*KEYWORDS, *getattr(function, "keywords", ()))
        self.columns = {p.name: p.default is p.empty for p in named if p.name not in known}
        hint = next((str(p.annotation) for p in named if p.name == "completions"), "")
        self._wants_messages = bool(re.match(r"(?i)(typing\.)?list\[(typing\.)?list[^|]*$", hint))

    def start(self, inputs: Inputs) -> Any:
        """Call the function. Returns its rewards, or an awaitable of them if it is async."""
        try:
            keywords = inputs.keywords(inputs.has_messages or self._wants_messages)
            given = {k: v for k, v in keywords.items() if self._takes_any or k in self._named}
            returned = self.function(**given)
        except Exception as error:
            return self._retry_or_raise(error, inputs)
        if inspect.isawaitable(returned):
            return self._finish(returned, inputs)
        return self._checked(returned, inputs)

    async def _finish(self, returned: Any, inputs: Inputs) -> list[float | None]:
        try:
            rewards = await returned
        except Exception as error:
            return await self._retry_or_raise(error, inputs)
        return self._checked(rewards, inputs)

    def _retry_or_raise(self, error: Exception, inputs: Inputs) -> Any:
        """Start again with messages, if the error shows that the function wants them and got text.

        Text is tried first, since a function for text would misread messages without an error.
        """
        signs = ("string indices must be integers", "'str' object has no attribute 'get'")
        got_text = not (inputs.has_messages or self._wants_messages)
        if got_text and any(sign in str(error) for sign in signs):
            self._wants_messages = True
            return self.start(inputs)
        message = f"The reward function '{self.name}' raised {failure(error)}."
        if isinstance(error, KeyError):
            columns = ", ".join(inputs.replies[0].problem.row)
            message += f" It is given the columns {columns}."
        elif inputs.has_messages and "list" in str(error):
            message += ' Each completion is a list of messages: read completion[-1]["content"].'
        raise CohortError(message) from error

    def _checked(self, returned: Any, inputs: Inputs) -> list[float | None]:
        opening, count = f"The reward function '{self.name}' returned", len(inputs.replies)
        rewards = returned.tolist() if hasattr(returned, "tolist") else returned
        if not isinstance(rewards, list | tuple):
            raise CohortError(
                f"{opening} {_short(rewards)}. Return a list, with a reward for each completion."
            )
        require(
            len(rewards) == count,
            f"{opening} {len(rewards)} rewards for {count} completions. Return one for each.",
        )
        for reward, reply in zip(rewards, inputs.replies, strict=True):
            require(
                reward is None or is_finite(reward),
                f"{opening} {_short(reward)} for a reply to {reply.problem.id}. Return a finite "
                f"number, at most {_LARGEST:g} in size, or None where the function does not apply.",
            )
        return [None if reward is None else float(reward) for reward in rewards]


def environment_reward(environments: Sequence[Any]) -> list[Any]:
    """What each environment's own `get_reward` gives."""
    return resolve(None if each is None else each.get_reward() for each in environments)


def is_finite(reward: Any) -> bool:
    """Whether a reward is a number small enough for its weighted sums and squares to be finite."""
    try:
        return math.fabs(reward) <= _LARGEST
    except (TypeError, ValueError, OverflowError):
        return False


def _short(value: Any) -> str:
    """A short repr, also of an integer that has too many digits for Python to print."""
    is_huge = isinstance(value, int) and not is_finite(value)
    return f"{Decimal(value):.3g}" if is_huge else f"{value!r:.40}"


def _is_conversational(problem: Problem) -> bool:
    return len(problem.dialogue) > 1 or "user" in map(last_role, problem.row.values())


def _messages(turn: Turn) -> list[Message]:
    last = {"role": "assistant", "content": turn.prefill + turn.text}
    return [*deepcopy(turn.tool_messages), last]
