"""A call that passes its time limit is an error, and its code then does nothing more."""

import asyncio
import gc
import re
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from greenlet import getcurrent, greenlet

from lightning_cohort import Problem
from lightning_cohort.core.event_loop import resolve
from lightning_cohort.records import ToolCall
from lightning_cohort.rollout.tools import async_limit, time_limit
from lightning_cohort.rollout.tools.toolbox import Toolbox
from lightning_cohort.tasks import TextTask

LATE = ("Error: The call took over 0.03 seconds.", True)


@pytest.fixture(autouse=True)
def short_cleanup(monkeypatch):
    for module in (time_limit, async_limit):
        monkeypatch.setattr(module, "CLEANUP_SECONDS", 0.05)


class Slow:
    """Each tool would run for about two seconds, and counts its progress in `ticks`."""

    ticks = 0

    def _tick(self):
        time.sleep(0.01)
        self.ticks += 1

    def sleeps(self):
        """Wait."""
        for _ in range(200):
            self._tick()

    def retries(self):
        """Wait."""
        for _ in range(10):
            with suppress(BaseException):
                for _ in range(20):
                    with suppress(BaseException):
                        self._tick()

    def falls_back(self):
        """Wait."""
        with suppress(BaseException):
            self.sleeps()
        return "a default"

    def runs_its_own_loop(self):
        """Wait."""
        asyncio.run(self.ignores_cancellation())

    def holds_the_gil(self):
        """Wait."""
        re.match("(a+)+b", "a" * 25)

    async def blocks(self):
        """Wait."""
        self.sleeps()

    async def blocks_and_retries(self):
        """Wait."""
        await asyncio.sleep(0)
        self.retries()

    async def naps(self):
        """Wait."""
        await asyncio.sleep(2)

    async def ignores_cancellation(self):
        """Wait."""
        for _ in range(200):
            with suppress(BaseException):
                await asyncio.sleep(0.01)
            self.ticks += 1

    async def starts_tasks(self):
        """Wait."""
        await asyncio.gather(self.ignores_cancellation(), self.blocks())

    async def starts_a_thread(self):
        """Wait."""
        self.thread = await asyncio.to_thread(threading.current_thread)
        await asyncio.to_thread(self.sleeps)


def run(environments, name, seconds=0.03):
    toolbox = Toolbox(TextTask(environment_factory=type(environments[0]), tool_timeout=seconds))
    return [result for [result] in toolbox.run([(each, [ToolCall(name)]) for each in environments])]


@pytest.mark.parametrize(
    "name", [name for name in vars(Slow) if name[0] != "_" and name != "ticks"]
)
def test_a_late_call_is_an_error_and_changes_nothing_afterwards(name):
    slow, start = Slow(), time.monotonic()
    assert run([slow], name) == [LATE]
    assert time.monotonic() - start < 1
    ticks = slow.ticks
    asyncio.run(asyncio.sleep(0))
    resolve([asyncio.sleep(0.04)])
    gc.collect(1)
    assert slow.ticks == ticks
    assert name != "starts_a_thread" or slow.thread.daemon  # So it cannot hold up the exit.


@pytest.mark.parametrize("name", ["sleeps", "blocks", "naps"])
def test_the_limit_holds_outside_the_main_thread(name):
    slow = Slow()
    with ThreadPoolExecutor() as pool:
        assert pool.submit(run, [slow], name).result(1) == [LATE]


def test_the_limit_holds_inside_a_notebooks_loop():
    async def cell():
        results = run([Slow()], "blocks_and_retries")
        await asyncio.sleep(0)
        return results

    assert asyncio.run(cell()) == [LATE]


def test_an_interrupted_tool_cleans_up():
    class Tidy:
        async def naps(self):
            """Wait."""
            try:
                await asyncio.sleep(2)
            finally:
                await asyncio.sleep(0)
                self.is_closed = True

    tidy = Tidy()
    [result] = run([tidy], "naps", 0.5)
    assert result.failed and tidy.is_closed


def test_a_call_is_not_charged_for_others_that_block_the_loop():
    class Polite:
        async def asks(self):
            """Wait."""
            time.sleep(0.02)
            await asyncio.sleep(0)
            return "done"

    assert run([Polite() for _ in range(15)], "asks", 0.2) == [("done", False)] * 15


def test_async_calls_run_together():
    barrier = asyncio.Barrier(3)

    class Meeting:
        async def waits(self):
            """Wait."""
            await barrier.wait()

    assert run([Meeting() for _ in range(3)], "waits", 5) == [("None", False)] * 3


def test_sqlite_is_interrupted_as_the_docs_say():
    class Counting:
        def counts(self):
            """Wait."""
            with closing(sqlite3.connect(":memory:")) as connection:
                connection.set_progress_handler(lambda: 0, 10_000)
                rows = "select 1 union all select n + 1 from t where n < 3e7"
                connection.execute(f"with recursive t(n) as ({rows}) select sum(n) from t")

    start = time.monotonic()
    assert run([Counting()], "counts") == [LATE]
    assert time.monotonic() - start < 1


def test_plain_and_async_methods_share_a_thread():
    class Database:
        async def reset(self):
            self.connection = sqlite3.connect(":memory:")

        def plain(self):
            """Ask."""
            return self.connection.execute("select 5").fetchone()[0]

        async def awaited(self):
            """Ask."""
            return self.plain()

    toolbox = Toolbox(TextTask(environment_factory=Database))
    database, _ = toolbox.new_environment(Problem("Q"))
    calls = [ToolCall("plain"), ToolCall("awaited")]
    assert toolbox.run([(database, calls)]) == [[("5", False)] * 2]
    database.connection.close()


def test_a_tools_own_greenlet_may_span_an_await():
    """SQLAlchemy runs its plain code in a greenlet, which hands each awaitable to its parent."""

    def query():
        return sum(getcurrent().parent.switch(asyncio.sleep(0, n)) for n in (1, 2, 3))

    class Database:
        async def asks(self):
            """Ask."""
            child = greenlet(query)
            result = child.switch()
            while not child.dead:
                result = child.switch(await result)
            return result

    assert run([Database(), Database()], "asks", 5) == [("6", False)] * 2


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_no_queued_call_starts_after_ctrl_c():
    started = []

    class Interrupted:
        async def asks(self):
            """Ask."""
            started.append(self)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run([Interrupted() for _ in range(3)], "asks", 5)
    resolve([asyncio.sleep(0.02)])
    gc.collect(1)
    assert len(started) == 1
