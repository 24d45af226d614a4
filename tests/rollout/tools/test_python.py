import asyncio

import psutil

from lightning_cohort.core.event_loop import resolve
from lightning_cohort.rollout.tools.python import python_tool
from tests import tiny


def test_a_cancelled_call_ends_its_program():
    python, process = python_tool(is_isolated=False, seconds=120), psutil.Process()
    before = set(process.children())

    async def leave():
        call = asyncio.create_task(python("while True: pass"))
        while not (started := set(process.children()) - before):
            await asyncio.sleep(0.01)
        call.cancel()
        await asyncio.wait([call])
        return started

    [started] = resolve([leave()])
    tiny.assert_ended(started)
