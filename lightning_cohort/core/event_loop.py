"""One event loop for the process, on a thread of its own.

So coroutines also run inside a notebook's loop, and a user's async client keeps its connections
from step to step.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any


def resolve(values: Iterable[Any]) -> list[Any]:
    """Each value, or its result if it is awaitable. Those run together, until the first fails."""
    with in_background(values) as results:
        return results()


@contextmanager
def in_background(values: Iterable[Any]) -> Iterator[Callable[[], list[Any]]]:
    """Start `resolve`, and yield a function that waits for it. Leaving the block cancels it."""
    given = list(values)
    waiting = [value for value in given if inspect.isawaitable(value)]
    if not waiting:
        yield lambda: given
        return
    future = asyncio.run_coroutine_threadsafe(_together(waiting), _loop())

    def results() -> list[Any]:
        done = iter(future.result())
        return [next(done) if inspect.isawaitable(value) else value for value in given]

    try:
        yield results
    finally:
        future.cancel()


async def _together(waiting: list[Awaitable[Any]]) -> list[Any]:
    tasks = [asyncio.ensure_future(each) for each in waiting]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop
