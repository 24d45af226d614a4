"""One event loop for the process, so that a user's async client keeps its connections.

A background thread runs the loop, except during `resolve`, which runs it in the calling thread.
A user's sync and async functions therefore share a thread, and a signal can interrupt either kind.
"""

import asyncio
import inspect
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache, partial
from typing import Any

from lightning_cohort.core.cooperative import is_cooperative, outer_loop_paused, wait_for


def submit(coroutine: Coroutine[Any, Any, Any]) -> Future[Any]:
    """Start a coroutine on the loop, without waiting for it."""
    return asyncio.run_coroutine_threadsafe(coroutine, _shared().loop)


def resolve(values: Iterable[Any]) -> list[Any]:
    """Replace each awaitable by its result. They run concurrently, until the first one fails."""
    given = list(values)
    if not any(map(inspect.isawaitable, given)):
        return given
    if is_cooperative():  # The loop is already running in this thread.
        return wait_for(_together(given))
    with _shared().borrowed() as loop, outer_loop_paused():
        earlier = asyncio.all_tasks(loop)
        task = loop.create_task(_together(given))
        task.add_done_callback(lambda _: loop.stop())
        try:
            while not task.done():
                loop.run_forever()
        except BaseException:  # After Ctrl-C, the background thread would start the queued tasks.
            for unfinished in asyncio.all_tasks(loop) - earlier:
                unfinished.cancel()
            raise
    return task.result()


@contextmanager
def in_background(values: Iterable[Any]) -> Iterator[Callable[[], list[Any]]]:
    """Start `resolve`, and yield a function that waits for it. Leaving the block cancels it."""
    given = list(values)
    if not any(map(inspect.isawaitable, given)):
        yield lambda: given
        return
    future = submit(_together(given))
    try:
        yield partial(_result_of, future)
    finally:
        future.cancel()


def _result_of(future: Future[Any]) -> Any:
    if is_cooperative():
        return wait_for(asyncio.wrap_future(future, loop=_shared().loop))
    return future.result()


async def _together(values: list[Any]) -> list[Any]:
    tasks = [asyncio.ensure_future(value) for value in values if inspect.isawaitable(value)]
    try:
        done = iter(await asyncio.gather(*tasks))
    finally:
        for task in tasks:
            task.cancel()
    return [next(done) if inspect.isawaitable(value) else value for value in values]


class _SharedLoop:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self._borrower = threading.Lock()
        self._start_thread()

    @contextmanager
    def borrowed(self) -> Iterator[asyncio.AbstractEventLoop]:
        """Stop the background thread for the block, so that the caller can run the loop."""
        with self._borrower:
            self._is_wanted.set()
            self.loop.call_soon_threadsafe(self.loop.stop)
            self._thread.join()
            try:
                yield self.loop
            finally:
                self._start_thread()

    def _start_thread(self) -> None:
        self._is_wanted = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self) -> None:
        while not self._is_wanted.is_set():
            with suppress(KeyboardInterrupt, SystemExit):  # The task that raised it reports it.
                self.loop.run_forever()


_shared = cache(_SharedLoop)
