"""Keep the decoders' batches running on an event loop, while a server's jobs come and go."""

import asyncio
import gc
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from lightning_cohort.core.cooperative import blocking
from lightning_cohort.core.errors import PromptTooLong, on_out_of_memory
from lightning_cohort.rollout.engines.base import Completion, Listener
from lightning_cohort.rollout.engines.transformers.decoder import Decoder
from lightning_cohort.rollout.engines.transformers.open_batches import OpenBatch
from lightning_cohort.rollout.engines.transformers.reply import Pass, Reply
from lightning_cohort.rollout.engines.transformers.scheduler import STEPS_PER_CHECK
from lightning_cohort.rollout.limits import MemoryLimits

_TURN_SECONDS = 0.02  # A decoder takes as many steps at once as fit in this, and at least one.
_USUAL_PROMPT = 1024  # Tokens
_LOOP_PASSES = 16  # Between turns. A new request needs several to get from its socket to a job.
_explaining_out_of_memory = partial(
    on_out_of_memory, "sampling", "Lower model.rollout.kv_cache_gb."
)


@dataclass
class _Waiter:
    result: asyncio.Future[Completion]
    listener: Listener | None
    told: int = 0  # The tokens that the listener has had
    is_added: bool = False


class _Lane:
    """One decoder's batch, and those who wait for its replies."""

    def __init__(self, decoder: Decoder, limits: MemoryLimits) -> None:
        self.decoder, self._limits = decoder, limits
        self.waiters: dict[Reply, _Waiter] = {}
        self.seconds = 0.0
        self._steps = 1
        self._suspects: list[Reply] = []  # Of a failed step, until they have all ended
        self._unread: dict[Reply, int] = {}  # Of a failed prefill, with their `remaining` then
        with _explaining_out_of_memory():
            self._batch: OpenBatch | None = decoder.open(limits)

    def release_model(self) -> None:
        if self._batch is not None:
            self._batch.release_model()

    def take_turn(self) -> None:
        start = time.monotonic()
        if self._suspects and self.waiters.keys().isdisjoint(self._suspects):
            self._suspects = []
            self._close()
        self._unread = {
            r: n for r, n in self._unread.items() if r in self.waiters and r.remaining == n
        }
        try:
            with _explaining_out_of_memory():
                rows = len(self._suspects) // 2 or self._limits.decode_rows
                self._batch = self._batch or self.decoder.open(
                    replace(self._limits, decode_rows=rows)
                )
                self._batch.advance(self._arrivals(self._batch), self._steps, bool(self._unread))
            self._report()
        except Exception as error:
            traceback.clear_frames(error.__traceback__)  # The frames hold the old KV cache.
            self._recover(error)
        seconds = max(time.monotonic() - start, 1e-6)
        self.seconds += seconds
        self._steps = max(1, min(STEPS_PER_CHECK, int(self._steps * _TURN_SECONDS / seconds)))

    def _recover(self, error: Exception) -> None:
        """Retry a failed pass in smaller ones, and fail a reply only when it fails alone.

        That cures a lack of memory, and finds the one reply at fault for any other error. After a
        failed prefill its prompts are read singly, and after a failed step the rows are halved.
        """
        failed = self._batch.last_pass if self._batch else Pass([], is_prefill=False)
        involved = [reply for reply in failed.replies if reply in self.waiters]
        if involved and failed.is_prefill and not self._unread:
            self._unread = {reply: reply.remaining for reply in involved}
        elif len(involved) > 1 and not failed.is_prefill:
            self._suspects = involved
        else:
            for reply in involved or list(self.waiters):
                self._finish(reply, error)
            self._suspects = []
        self._close()

    def _close(self) -> None:
        """The next turn opens a new batch, in which the replies go on."""
        self.release_model()
        self._batch = None
        for reply, waiter in self.waiters.items():
            waiter.is_added = False
            reply.rewind()
        gc.collect()
        torch.cuda.empty_cache()

    def _arrivals(self, batch: OpenBatch) -> list[Reply]:
        arrivals = []
        for reply in [reply for reply, waiter in self.waiters.items() if not waiter.is_added]:
            tokens = len(reply.job.prompt) + reply.job.max_new_tokens
            if tokens <= batch.max_tokens:
                self.waiters[reply].is_added = True
                arrivals.append(reply)
            else:
                message = (
                    f"The prompt and its reply may have {tokens:,} tokens, and the server's KV "
                    f"cache holds {batch.max_tokens:,}. Shorten the prompt, lower max_tokens, or "
                    "start the server with a larger model.rollout.kv_cache_gb."
                )
                self._finish(reply, PromptTooLong(message))
        return arrivals

    def _report(self) -> None:
        for reply, waiter in list(self.waiters.items()):
            if waiter.listener and (new := reply.completion.ids[waiter.told :]):
                waiter.told += len(new)
                waiter.listener(new, reply.is_done)
            if reply.is_done:
                self._finish(reply)

    def _finish(self, reply: Reply, error: Exception | None = None) -> None:
        result = self.waiters.pop(reply).result
        if result.cancelled():
            return
        if error:
            result.set_exception(error)
        else:
            result.set_result(reply.completion)


class RunningBatches:
    """Decoders have equal shares of the KV cache, and busy ones have equal shares of the time."""

    def __init__(
        self, decoders: Sequence[Decoder], limits: MemoryLimits, max_new_tokens: int
    ) -> None:
        self._lanes = []
        for decoder in decoders:
            base = decoder.policies[0].base
            least = (_USUAL_PROMPT + max_new_tokens) * base.source.cache_bytes_per_token(base.dtype)
            share = max(limits.cache_bytes // len(decoders), least)
            self._lanes.append(_Lane(decoder, replace(limits, cache_bytes=share)))
        self._task: asyncio.Task[None] | None = None

    async def complete(self, reply: Reply, listener: Listener | None) -> Completion:
        lane = next(lane for lane in self._lanes if reply.policy in lane.decoder.policies)
        if not lane.waiters:  # Time spent idle is not saved up.
            lane.seconds = min((other.seconds for other in self._busy()), default=0.0)
        lane.waiters[reply] = waiter = _Waiter(asyncio.get_running_loop().create_future(), listener)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run())
        try:
            return await waiter.result
        finally:
            reply.is_done = True  # If it was cancelled, its row is freed at the lane's next turn.
            lane.waiters.pop(reply, None)
            if not lane.waiters:
                lane.release_model()

    def release_models(self, except_for: _Lane | None = None) -> None:
        for lane in self._lanes:
            if lane is not except_for:
                lane.release_model()

    def _busy(self) -> list[_Lane]:
        return [lane for lane in self._lanes if lane.waiters]

    async def _run(self) -> None:
        while busy := self._busy():
            lane = min(busy, key=lambda lane: lane.seconds)
            with blocking():
                self.release_models(except_for=lane)
                lane.take_turn()
            for _ in range(_LOOP_PASSES):
                await asyncio.sleep(0)
