"""A task's tools: their schemas, each reply's environment, and the results of calls."""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, NamedTuple

from transformers.utils import get_json_schema

from lightning_cohort.core.callables import failure, listed, load, name_of
from lightning_cohort.core.errors import CohortError, first_line, require
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.records import Problem, ToolCall
from lightning_cohort.rollout.prompts import cut_note
from lightning_cohort.rollout.tools.python import ProgramFailed, python_tool
from lightning_cohort.rollout.tools.time_limit import TimeIsUp, time_limit
from lightning_cohort.tasks.tool_use import ToolUse

_TYPES: dict[str, Any] = {
    **{"string": str, "integer": int, "number": (int, float), "boolean": bool},
    **{"array": list, "object": dict, "null": type(None)},
}


class Result(NamedTuple):
    text: str
    failed: bool = False


class Toolbox:
    def __init__(self, settings: ToolUse) -> None:
        require(
            min(settings.max_tool_calling_iterations, settings.max_tool_output) >= 1
            and settings.tool_timeout > 0,
            "max_tool_calling_iterations and max_tool_output start at 1, and tool_timeout must be "
            "above 0.",
        )
        self.settings, self._python = settings, None
        if "python" in (given := listed(settings.tools)):
            self._python = python_tool(settings.tool_sandbox != "none", settings.tool_timeout)
        functions = [load(tool, "tools", {"python": self._python}) for tool in given]
        self._functions = {name_of(function): function for function in functions}
        self.callables = [*functions, *filter(None, [settings._factory])]
        """The tools that are functions, and what makes the environment."""
        tools = [*functions, *_methods(settings._example_environment)]
        require(tools, "The environment has no public method, so there is no tool to call.")
        self.schemas = [_schema(tool) for tool in tools]
        self._parameters = {
            each["function"]["name"]: each["function"]["parameters"] for each in self.schemas
        }
        require(len(self._parameters) == len(tools), "Two tools have the same name. Rename one.")

    def new_environment(self, problem: Problem) -> tuple[Any, str]:
        """An environment, or None if the task has none, and what its `reset` adds to the prompt."""
        environment = self.settings._new_environment()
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
        """Each environment's calls run in order. Async calls of different replies run together."""
        results: list[list[Result]] = [[] for _ in asked]
        for place in range(max((len(calls) for _, calls in asked), default=0)):
            due = [n for n, (_, calls) in enumerate(asked) if place < len(calls)]
            started = (self._start(asked[n][0], asked[n][1][place]) for n in due)
            for number, result in zip(due, resolve(started), strict=True):
                results[number].append(result._replace(text=self._shortened(result.text)))
        return results

    def _start(self, environment: Any, call: ToolCall) -> Result | Awaitable[Result]:
        if call.error or call.name not in self._parameters:
            unknown = f"There is no tool '{call.name}'. Use {' or '.join(self._parameters)}."
            return Result(f"Error: {call.error or unknown}", True)
        function = self._functions.get(call.name) or getattr(environment, call.name)
        try:
            arguments = _typed(deepcopy(call.arguments), self._parameters[call.name])
            with time_limit(self.settings.tool_timeout):
                value = function(**arguments)
                if not inspect.isawaitable(value):
                    return Result(str(value))
        except (Exception, SystemExit, TimeIsUp) as error:
            return self._failed(error)
        return self._finish(value, None if function is self._python else self.settings.tool_timeout)

    async def _finish(self, value: Awaitable[Any], seconds: float | None) -> Result:
        try:
            async with asyncio.timeout(seconds) as limit:
                return Result(str(await value))
        except (Exception, SystemExit) as error:
            return self._failed(TimeIsUp() if limit.expired() else error)

    def _failed(self, error: BaseException) -> Result:
        """A `CohortError` is the machine's fault and not the policy's, and stops the run."""
        if isinstance(error, CohortError):
            raise error
        if isinstance(error, TimeIsUp):
            return Result(
                f"Error: The call took over {self.settings.tool_timeout:g} seconds.", True
            )
        kind = "" if isinstance(error, ProgramFailed) else f"{type(error).__name__}: "
        return Result(f"Error: {kind}{error}", True)

    def _shortened(self, text: str) -> str:
        """Its end stays too, since an error is there."""
        text, most = text.encode(errors="replace").decode(), self.settings.max_tool_output
        cut, head = len(text) - most, most // 2
        return text if cut <= 0 else text[:head] + cut_note(cut) + text[head + cut :]


def _methods(environment: Any) -> list[Callable[..., Any]]:
    names = (name for name, _ in inspect.getmembers(type(environment), inspect.isfunction))
    hidden = ("reset", "get_reward")
    return [getattr(environment, n) for n in names if n not in hidden and not n.startswith("_")]


def _schema(tool: Callable[..., Any]) -> dict[str, Any]:
    try:
        schema = get_json_schema(tool)
    except Exception as error:  # transformers' own kinds derive from nothing narrower.
        raise CohortError(
            f"The tool {name_of(tool)} must be a function with a type hint for each argument, and "
            f"a docstring that describes each under `Args:`. ({first_line(error)})"
        ) from None
    return schema


def _typed(arguments: Mapping[str, Any], parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Some formats write every value as text, and a function would take "12" * 3 for 121212."""
    typed = dict(arguments)
    for name, value in arguments.items():
        if name not in parameters["properties"]:
            known = ", ".join(parameters["properties"]) or "none"
            raise TypeError(f"there is no argument '{name}'. The arguments are: {known}")
        schema = parameters["properties"][name]
        kinds = listed(schema.get("type")) + ["null"] * schema.get("nullable", False)
        if isinstance(value, str) and "string" not in kinds:
            with suppress(ValueError):
                value = json.loads(value.lower() if value in ("True", "False") else value)
        if isinstance(value, float) and value.is_integer() and kinds[:1] == ["integer"]:
            value = int(value)
        is_checked = "type" in schema and "object" not in kinds  # Any unknown hint is an object.
        if is_checked and not isinstance(value, tuple(_TYPES.get(kind, object) for kind in kinds)):
            raise TypeError(f"'{name}' must be of the type {' or '.join(kinds)}")
        typed[name] = value
    return typed
