"""The built-in `python` tool."""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from lightning_cohort.rollout.tools.failures import ToolFailed
from lightning_cohort.tasks.code.printing import ProgramRunner


def python_tool(is_isolated: bool, seconds: float) -> Callable[..., Any]:
    """Make the tool. The sandbox enforces `seconds`, so waiting for a free core does not count."""
    runner = ProgramRunner(is_isolated, seconds, "The python tool", "tool_sandbox")
    workers = ThreadPoolExecutor(os.cpu_count())

    async def python(code: str) -> str:
        """Run a Python program, and return what it prints. Each call starts afresh.

        Args:
            code: The program.
        """
        abandoned = Future[None]()
        try:
            text, succeeded = await asyncio.wrap_future(workers.submit(runner.run, code, abandoned))
        finally:
            abandoned.set_result(None)  # If the call was cancelled, this ends its program.
        if not succeeded:
            raise ToolFailed(text)
        return text or "The program printed nothing."

    return python
