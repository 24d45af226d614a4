"""The settings by which a task offers tools. rollout/tools/ runs the calls."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

from pydantic import PositiveFloat, PositiveInt, SkipValidation

from lightning_cohort.core.callables import CallableSpec, failure, load, name_of
from lightning_cohort.core.errors import CohortError
from lightning_cohort.core.validation import validated


@validated
@dataclass(kw_only=True)
class ToolSettings:
    """A mixin that lets a task's replies call tools, as in `class Mine(ToolSettings, Task)`.

    Args:
        tools: Functions with type hints and a docstring, or `python` for the built-in tool.
        environment_factory: Makes an object for each reply, whose public methods are tools.
        max_tool_calling_iterations: The most messages with calls. A reply with more is truncated.
        tool_timeout: Seconds for one call.
        max_tool_output: Characters of a result. A longer one loses its middle.
        tool_sandbox: `none` gives the `python` tool your own access to files and the network.
    """

    # The Toolbox checks these two as it loads them, and takes one function for a list of it.
    tools: SkipValidation[list[CallableSpec] | None] = None
    environment_factory: SkipValidation[CallableSpec | None] = None
    max_tool_calling_iterations: PositiveInt = 8
    tool_timeout: PositiveFloat = 10.0
    max_tool_output: PositiveInt = 2000
    tool_sandbox: Literal["bubblewrap", "none"] = "bubblewrap"

    @cached_property
    def loaded_factory(self) -> Any:
        return self.environment_factory and load(self.environment_factory, "environment_factory")

    def new_environment(self) -> Any:
        try:
            return self.loaded_factory() if self.loaded_factory else None
        except CohortError:
            raise
        except Exception as error:
            raise CohortError(
                f"The environment_factory {name_of(self.loaded_factory)} raised {failure(error)}"
            ) from error

    @cached_property
    def example_environment(self) -> Any:
        """An environment that is only inspected for its methods, and never given to a reply."""
        return self.new_environment()


TOOL_SETTINGS = tuple(field.name for field in fields(ToolSettings))
