import asyncio
from concurrent.futures import Future

from lightning_cohort import CohortError
from lightning_cohort.core.progress import Progress
from lightning_cohort.rollout.engines.vllm import counting


def test_the_count_goes_on_after_a_failed_poll(monkeypatch):
    class Server:
        def submit(self, path, method):
            future, count = Future(), counts.pop(0) if counts else 130
            if count is None:
                future.set_exception(CohortError("no answer"))
            else:
                future.set_result(f"vllm:generation_tokens_total {count}")
            return future

    async def watch():
        task = asyncio.create_task(counting.count_tokens([Server()], progress))
        while not (progress.done or task.done()):
            await asyncio.sleep(0)

    monkeypatch.setattr(counting, "_POLL_SECONDS", 0)
    counts, progress = [100, None], Progress(total=50)
    asyncio.run(asyncio.wait_for(watch(), 30))
    assert progress.done == 30
