"""The time limit of async tools.

`asyncio.timeout` is not enough. A tool may block the loop, as with `requests.get`, or catch its
cancellation, or wait for a thread. So each step of its tasks, from one `await` to the next, runs
under `run_limited`, like a sync tool, and its threads are interrupted with it.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

from greenlet import greenlet

from lightning_cohort.core.cooperative import loop_time
from lightning_cohort.rollout.tools.failures import ToolFailed, describe_failure
from lightning_cohort.rollout.tools.time_limit import (
    CLEANUP_SECONDS,
    TimeIsUp,
    interrupt_thread,
    never_resume,
    new_runner,
    run_limited,
)

T = TypeVar("T")


@dataclass
class AsyncLimit:
    """Gives each call `seconds`, not counting the time for which other calls block the loop."""

    seconds: float
    blocked_seconds: float = 0.0

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Await a coroutine. Raise `TimeIsUp` if it does not finish in time."""
        _track_calls(asyncio.get_running_loop())
        call = _Call(self)
        _CURRENT_CALL.set(call)
        task = asyncio.create_task(coroutine)
        try:
            while not task.done() and call.seconds_left > 0:
                await asyncio.wait([task], timeout=call.seconds_left)
            if call.seconds_left <= 0:
                raise TimeIsUp
        except BaseException:
            await call.stop()
            raise
        finally:
            call.is_over = True
        return task.result()


class _Call:
    """One call of a tool, with the tasks and threads that it has started."""

    def __init__(self, limit: AsyncLimit) -> None:
        self._limit = limit
        self._deadline = self._clock() + limit.seconds
        self.tasks: dict[asyncio.Task[Any], _LimitedCoroutine] = {}
        self.threads: list[threading.Thread] = []
        self.is_over = False

    @property
    def seconds_left(self) -> float:
        return self._deadline - self._clock()

    def _clock(self) -> float:
        """The time in seconds, on a clock that stands still during any call's step."""
        return loop_time() - self._limit.blocked_seconds

    def run_step(self, step: Callable[[], T], runner: greenlet) -> T:
        left, start = self.seconds_left, time.monotonic()
        if self.is_over:  # A task may stay on purpose, such as a connection's keep-alive.
            left = self._limit.seconds
        try:
            return run_limited(step, left if left > 0 else CLEANUP_SECONDS, runner)
        finally:
            seconds = time.monotonic() - start
            self._limit.blocked_seconds += seconds
            self._deadline -= seconds

    async def stop(self) -> None:
        """Cancel the call's tasks. Any that outlast `CLEANUP_SECONDS` are never resumed."""
        self._interrupt()
        await asyncio.wait(self.tasks, timeout=CLEANUP_SECONDS)
        for task, coroutine in self.tasks.items():
            if not task.done():
                coroutine.abandon()
            elif not task.cancelled():
                task.exception()  # Otherwise asyncio logs it as never retrieved.
        self._interrupt()

    def _interrupt(self) -> None:
        for thread in self.threads:
            interrupt_thread(thread)
        for task in self.tasks:
            task.cancel()


_CURRENT_CALL: ContextVar[_Call | None] = ContextVar("tool_call", default=None)


class _LimitedCoroutine(Coroutine[Any, Any, Any]):
    def __init__(self, coroutine: Any, call: _Call) -> None:
        self._coroutine, self._call, self._is_abandoned = coroutine, call, False
        self._runner = new_runner()

    def send(self, value: Any) -> Any:
        return self._step(partial(self._coroutine.send, value))

    def throw(self, *error: Any) -> Any:
        return self._step(partial(self._coroutine.throw, *error))

    def close(self) -> None:
        self._coroutine.close()

    def __await__(self) -> Generator[Any, Any, Any]:
        return self._coroutine.__await__()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)  # anyio reads the state of a task's coroutine.

    def abandon(self) -> None:
        never_resume(self._coroutine)
        self._is_abandoned = True

    def _step(self, step: Callable[[], Any]) -> Any:
        if self._is_abandoned:
            raise asyncio.CancelledError
        try:
            return self._call.run_step(step, self._runner)
        except SystemExit as error:  # asyncio would end the loop.
            raise ToolFailed(describe_failure(error)) from None


@cache
def _track_calls(loop: asyncio.AbstractEventLoop) -> None:
    loop.set_task_factory(_new_task)
    loop.set_default_executor(_Executor())


def _new_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
    call = _CURRENT_CALL.get()
    if call is None or call.is_over:
        return asyncio.Task(coroutine, loop=loop, **options)
    limited = _LimitedCoroutine(coroutine, call)
    task = asyncio.Task(limited, loop=loop, **options)
    call.tasks[task] = limited
    return task


class _Executor(ThreadPoolExecutor):
    """A tool's `asyncio.to_thread` gets a daemon thread, since exit waits for a pool's threads."""

    def submit(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        call = _CURRENT_CALL.get()
        if call is None or call.is_over:
            return super().submit(function, *args, **kwargs)
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()

        def work() -> None:
            with suppress(TimeIsUp):
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        call.threads.append(threading.Thread(target=work, daemon=True))
        call.threads[-1].start()
        return future
