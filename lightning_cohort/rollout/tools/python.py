"""The built-in `python` tool."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lightning_cohort.core.errors import CohortError
from lightning_cohort.tasks import GradingError
from lightning_cohort.tasks.code.sandbox import Sandbox

_MEMORY_BYTES, _OUTPUT_BYTES = 1 << 30, 16 << 20


class ProgramFailed(Exception):
    """Its text is what the policy is shown."""


def python_tool(is_isolated: bool, seconds: float) -> Callable[..., Any]:
    """The sandbox keeps its own time limit, so a program's wait for a free core does not count."""
    sandbox = Sandbox(is_isolated, seconds, _MEMORY_BYTES, _OUTPUT_BYTES)
    sandbox.check("The python tool", "tool_sandbox")
    workers = ThreadPoolExecutor(os.cpu_count())

    async def python(code: str) -> str:
        """Run a Python program, and return what it prints. Each call starts afresh.

        Args:
            code: The program.
        """
        job = {"mode": "show", "source": code}
        try:
            report = await asyncio.wrap_future(workers.submit(sandbox.run, job))
        except GradingError as error:
            raise CohortError(f"The python tool cannot start its sandbox ({error}).") from None
        match report:
            case [str(printed), True]:
                return printed.rstrip() or "The program printed nothing."
            case [str(printed), False]:
                raise ProgramFailed(printed.rstrip())
            case "timed_out":
                raise ProgramFailed(f"The program took over {seconds:g} seconds.")
        raise ProgramFailed("The program crashed, or passed its limit of memory or output.")

    return python
