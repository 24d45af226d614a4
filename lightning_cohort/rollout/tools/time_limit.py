"""Stop a tool's code that runs too long.

The code runs in the caller's thread. In another thread, it could not use a SQLite connection that
`reset` opened, and a calculation such as 9**9**9 would hold the GIL with nothing to interrupt it.
"""

import asyncio
import ctypes
import signal
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

T = TypeVar("T")

CLEANUP_SECONDS = 0.5
"""How long an interrupted tool may go on, in its `finally` and `except` blocks."""


class TimeIsUp(BaseException):
    """Not an `Exception`, so that a tool's own `except Exception` lets it through."""


def new_runner() -> greenlet:
    """A greenlet that calls each function that it is handed, until one raises."""

    def serve(function: Callable[[], Any]) -> None:
        while True:
            function = getcurrent().parent.switch(function())

    return greenlet(serve)


def run_limited(function: Callable[[], T], seconds: float, runner: greenlet | None = None) -> T:
    """Call `function`, and raise `TimeIsUp` in it after `seconds`. It may catch that and return.

    The steps of a coroutine must share a `runner`. A greenlet that one step starts, as SQLAlchemy
    does, switches back to its parent in a later step.
    """
    if threading.current_thread() is threading.main_thread() and hasattr(signal, "SIGALRM"):
        return _run_with_alarm(function, seconds, new_runner() if runner is None else runner)
    timer = threading.Timer(seconds, interrupt_thread, [threading.current_thread()])
    try:
        timer.start()
        return function()
    finally:
        timer.cancel()
        timer.join()


def interrupt_thread(thread: threading.Thread) -> None:
    """Raise `TimeIsUp` in a thread when it next runs Python code. A blocking call ends first."""
    if thread.ident and thread.is_alive():
        ident = ctypes.c_ulong(thread.ident)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(TimeIsUp))


def never_resume(suspended: object) -> None:
    """Leak a greenlet or coroutine, since Python resumes one to finalize it, even at exit."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(suspended))


def _run_with_alarm(function: Callable[[], T], seconds: float, runner: greenlet) -> T:
    """A bare `except:` catches any exception, so a second alarm suspends the function for good."""
    runner.parent = caller = getcurrent()
    runner.gr_context = caller.gr_context
    loop, was_interrupted = asyncio._get_running_loop(), False

    def on_alarm(*_: object) -> None:
        nonlocal was_interrupted
        if getcurrent() is caller:  # The function has ended, or has yet to start.
            return
        if was_interrupted:
            never_resume(getcurrent())
            asyncio._set_running_loop(loop)  # In case the function is in its own `asyncio.run`.
            caller.throw(TimeIsUp)
        was_interrupted = True
        raise TimeIsUp

    handler = signal.signal(signal.SIGALRM, on_alarm)
    timer = signal.setitimer(signal.ITIMER_REAL, seconds, CLEANUP_SECONDS)
    try:
        return runner.switch(function)
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler)
