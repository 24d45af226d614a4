"""The settings by which a task offers tools. rollout/tools/ plays them."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

from lightning_cohort.core.callables import Named, failure, load, name_of
from lightning_cohort.core.errors import CohortError


@dataclass(kw_only=True)
class ToolUse:
    """A task whose replies may call tools.

    Args:
        tools: Functions with type hints and a docstring, or `python` for the built-in tool.
        environment_factory: Makes an object for each reply, whose public methods are tools.
        max_tool_calling_iterations: The most messages of a reply that may call tools.
        tool_timeout: Seconds for one call.
        max_tool_output: Characters of a result that the policy sees.
        tool_sandbox: `none` gives the `python` tool your own access to files and the network.
    """

    tools: list[Named] | None = None
    environment_factory: Named | None = None
    max_tool_calling_iterations: int = 8
    tool_timeout: float = 10.0
    max_tool_output: int = 2000
    tool_sandbox: Literal["bubblewrap", "none"] = "bubblewrap"

    @property
    def _offers_tools(self) -> bool:
        return bool(self.tools or self.environment_factory)

    @cached_property
    def _factory(self) -> Any:
        return self.environment_factory and load(self.environment_factory, "environment_factory")

    def _new_environment(self) -> Any:
        try:
            return self._factory() if self._factory else None
        except CohortError:
            raise
        except Exception as error:
            raise CohortError(
                f"The environment_factory {name_of(self._factory)} raised {failure(error)}"
            ) from error

    @cached_property
    def _example_environment(self) -> Any:
        """It shows which methods an environment has, and is never played."""
        return self._new_environment()


TOOL_SETTINGS = tuple(field.name for field in fields(ToolUse))
