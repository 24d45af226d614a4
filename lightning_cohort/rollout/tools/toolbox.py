"""A task's tools: their schemas, each reply's environment, and the results of calls."""

import inspect
import time
from collections.abc import Awaitable, Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from transformers.utils import get_json_schema

from lightning_cohort.core.callables import failure, listed, load, name_of
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.records import Problem, ToolCall
from lightning_cohort.rollout.prompts import cut_note
from lightning_cohort.rollout.tools.arguments import parameter_hints, typed_arguments
from lightning_cohort.rollout.tools.async_limit import AsyncLimit
from lightning_cohort.rollout.tools.failures import describe_failure
from lightning_cohort.rollout.tools.python import python_tool
from lightning_cohort.rollout.tools.time_limit import TimeIsUp, run_limited
from lightning_cohort.tasks.tool_settings import ToolSettings

_MOST_SECONDS = 10**8  # The system's timers overflow above this.


class Result(NamedTuple):
    text: str
    failed: bool = False


class Toolbox:
    def __init__(self, settings: ToolSettings) -> None:
        self.settings = settings
        self._python = None
        self._limit = AsyncLimit(min(settings.tool_timeout, _MOST_SECONDS))
        given = listed(settings.tools)
        if "python" in given:
            self._python = python_tool(settings.tool_sandbox != "none", settings.tool_timeout)
        functions = [load(tool, "tools", {"python": self._python}) for tool in given]
        self._functions = {name_of(function): function for function in functions}
        self.callables = [*functions, *filter(None, [settings.loaded_factory])]
        """The tool functions and the environment factory."""
        tools = [*functions, *_methods(settings.example_environment)]
        require(tools, "The environment has no public method, so there is no tool to call.")
        self.schemas = [_schema(tool) for tool in tools]
        self._hints = {
            schema["function"]["name"]: parameter_hints(tool)
            for tool, schema in zip(tools, self.schemas, strict=True)
        }
        require(len(self._hints) == len(tools), "Two tools have the same name. Rename one.")

    def new_environment(self, problem: Problem) -> tuple[Any, str]:
        """Return a new environment or None, and the text that its `reset` adds to the prompt."""
        environment = self.settings.new_environment()
        if not hasattr(environment, "reset"):
            return environment, ""
        named = inspect.signature(environment.reset).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in named.values())
        columns = {name: cell for name, cell in problem.row.items() if takes_any or name in named}
        place = f"{type(environment).__name__}.reset, on {problem.id},"
        try:
            [observation] = resolve([environment.reset(**deepcopy(columns))])
        except Exception as error:
            raise CohortError(
                f"{place} raised {failure(error)}. Its columns are {', '.join(problem.row)}."
            ) from error
        require(isinstance(observation, str | None), f"{place} must return a text or None.")
        return environment, observation or ""

    def run(self, asked: Sequence[tuple[Any, Sequence[ToolCall]]]) -> list[list[Result]]:
        """Make each reply's first call, in the order of the replies, then each second, and so on.

        Sync functions run one at a time. Async ones then start in order, and run concurrently.
        """
        results: list[list[Result]] = [[] for _ in asked]
        for place in range(max((len(calls) for _, calls in asked), default=0)):
            due = [n for n, (_, calls) in enumerate(asked) if place < len(calls)]
            started = (self._start(asked[n][0], asked[n][1][place]) for n in due)
            for number, result in zip(due, resolve(started), strict=True):
                results[number].append(result._replace(text=self._shortened(result.text)))
        return results

    def _start(self, environment: Any, call: ToolCall) -> Result | Awaitable[Result]:
        if call.error or call.name not in self._hints:
            unknown = f"There is no tool '{call.name}'. Use {' or '.join(self._hints)}."
            return Result(f"Error: {call.error or unknown}", True)

        def started() -> Result | Awaitable[Any]:
            function = self._functions.get(call.name) or getattr(environment, call.name)
            value = function(**typed_arguments(deepcopy(call), self._hints[call.name]))
            return value if inspect.isawaitable(value) else Result(str(value))

        deadline = time.monotonic() + self._limit.seconds
        try:
            outcome = run_limited(started, self._limit.seconds)
        except BaseException as error:
            outcome = self._failed(error)
        if isinstance(outcome, Result):
            return outcome if time.monotonic() < deadline else self._failed(TimeIsUp())
        has_own_limit = self._python is not None and call.name == "python"
        return self._finish(outcome, has_own_limit)

    async def _finish(self, value: Awaitable[Any], has_own_limit: bool) -> Result:
        async def text() -> str:
            return str(await value)

        try:
            return Result(await (text() if has_own_limit else self._limit.run(text())))
        except BaseException as error:
            return self._failed(error)

    def _failed(self, error: BaseException) -> Result:
        """An error as the policy sees it. Ctrl-C and a `CohortError` stop the run instead."""
        if isinstance(error, CohortError | KeyboardInterrupt):
            raise error
        if isinstance(error, TimeIsUp):
            seconds = self.settings.tool_timeout
            return Result(f"Error: The call took over {seconds:g} seconds.", True)
        return Result(f"Error: {describe_failure(error)}", True)

    def _shortened(self, text: str) -> str:
        """Cut the middle out of a long result. The end stays, since it holds any error message."""
        text = text.encode(errors="replace").decode()  # No tokenizer accepts a lone surrogate.
        most = self.settings.max_tool_output
        cut, head = len(text) - most, most // 2
        return text if cut <= 0 else text[:head] + cut_note(cut) + text[head + cut :]


def _methods(environment: Any) -> list[Callable[..., Any]]:
    names = (name for name, _ in inspect.getmembers(type(environment), inspect.isfunction))
    hidden = ("reset", "get_reward")
    return [getattr(environment, n) for n in names if n not in hidden and not n.startswith("_")]


def _schema(tool: Callable[..., Any]) -> dict[str, Any]:
    try:
        return get_json_schema(tool)
    except Exception as error:  # transformers' schema errors derive directly from Exception.
        raise CohortError(
            f"The tool {name_of(tool)} must be a function with a type hint for each argument, and "
            f"a docstring that describes each under `Args:`. ({first_line(error)})"
        ) from None
