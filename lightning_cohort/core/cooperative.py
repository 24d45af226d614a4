"""Run blocking code on an event loop, so that several callers take turns in one thread.

`serve` plays each request through a method's `answer`, which is plain blocking code. Each call gets
a greenlet, and gives way to the others wherever it waits for a reply or a tool. Threads would do
too, but only the main thread can interrupt a tool, and users' code need not be thread-safe.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

T = TypeVar("T")
_blocked_seconds = 0.0


class _Caller(greenlet):
    pass


async def cooperatively(function: Callable[[], T]) -> T:
    """Call `function`, in which `wait_for` may be used. A cancellation is raised there."""
    caller, thread = _Caller(function), threading.current_thread()
    resume: Callable[[], Any] = caller.switch
    while True:
        with blocking(), outer_loop_paused():
            outcome = resume()
        if caller.dead:
            return outcome
        try:
            resume = partial(caller.switch, await outcome)
        except BaseException as error:
            if threading.current_thread() is not thread:  # After Ctrl-C, the loop has moved on.
                raise
            resume = partial(caller.throw, error)


def is_cooperative() -> bool:
    return isinstance(getcurrent(), _Caller)


def wait_for(awaitable: Awaitable[T]) -> T:
    """Within `cooperatively`, let the loop run until the result is there."""
    return getcurrent().parent.switch(awaitable)


@contextmanager
def blocking() -> Iterator[None]:
    """Mark work that keeps the loop from running, so that it uses up no tool's time limit."""
    global _blocked_seconds
    start = time.monotonic()
    try:
        yield
    finally:
        _blocked_seconds += time.monotonic() - start


def loop_time() -> float:
    """Seconds, on a clock that leaves out the `blocking` work."""
    return time.monotonic() - _blocked_seconds


@contextmanager
def outer_loop_paused() -> Iterator[None]:
    """Hide the running loop, such as a notebook's, from asyncio, which allows a thread only one.

    asyncio has no public call for this. On another thread, no signal could interrupt a tool.
    """
    outer = asyncio._get_running_loop()
    task = outer and asyncio.current_task()
    if outer and task:
        asyncio._leave_task(outer, task)
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(outer)
        if outer and task:
            asyncio._enter_task(outer, task)
