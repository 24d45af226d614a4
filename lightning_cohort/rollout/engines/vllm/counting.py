"""Count the tokens of unfinished replies, which vLLM's servers report at /metrics."""

import asyncio
import re
from collections.abc import Collection

from lightning_cohort.core.progress import Progress
from lightning_cohort.rollout.engines.vllm.client import Client

_POLL_SECONDS = 1.0
_DRAWN = re.compile(r"^vllm:generation_tokens_total.* (\S+)$", re.M)


async def count_tokens(clients: Collection[Client], progress: Progress) -> None:
    """Raise `progress.done` until cancelled. A poll that fails is skipped.

    The count is for the display only. It leaves out the first second, and a server that others
    use adds their tokens. Streaming would be exact, at the cost of a JSON message for each token.
    """
    first = None
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        asked = (asyncio.wrap_future(each.submit("/metrics", method="GET")) for each in clients)
        pages = await asyncio.gather(*asked, return_exceptions=True)
        if any(isinstance(page, BaseException) for page in pages):
            continue
        drawn = round(sum(map(float, _DRAWN.findall("\n".join(map(str, pages))))))
        if first is None:
            first = drawn - progress.done
        progress.done = min(max(progress.done, drawn - first), progress.total)
