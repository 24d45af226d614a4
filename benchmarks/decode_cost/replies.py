"""Run the real scheduler on replies whose lengths are set beforehand."""

from types import SimpleNamespace
from unittest.mock import patch

import torch

from benchmarks.decode_cost.fake_cuda import distinct_addresses
from lightning_cohort.core.progress import Progress
from lightning_cohort.rollout.engines.base import Job, Sampling
from lightning_cohort.rollout.engines.transformers import scheduler, step
from lightning_cohort.rollout.engines.transformers.cache import CacheShape
from lightning_cohort.rollout.engines.transformers.reply import Reply
from lightning_cohort.rollout.engines.transformers.step import Shortcut
from lightning_cohort.rollout.limits import MemoryLimits

EAGER = frozenset({Shortcut.PAGED, Shortcut.FUSED, Shortcut.GRAPHS})
COMPILED = EAGER | {Shortcut.COMPILED}
_END, _WORD = 1, 2
_POLICY = SimpleNamespace(chat=SimpleNamespace(end_ids={_END}))


class SetReply(Reply):
    def __init__(self, prompt, length, limit):
        super().__init__(Job("", prompt, limit, 0), _POLICY, Sampling(), Progress())
        self.length = length


@torch.no_grad()
def decode(base, adapters, replies, *, graph, shortcuts, sampling, cache_bytes=2**34):
    """`replies` has a list for each adapter. `graph` stands in for each step's CUDA graph."""
    with (
        patch.object(scheduler, "add_tokens", _add_tokens),
        patch.object(step, "Replayed", lambda **_: graph),
        base.mixing(adapters) as mix,
        base.scorer.packing(),
        base.scorer.autocast(),
    ):
        with distinct_addresses():
            shape = CacheShape(base)
        limits = MemoryLimits(cache_bytes)
        scheduler.Scheduler(base, shape, mix, replies, sampling, limits, shortcuts).run()


def _add_tokens(replies, steps):
    """The real one reads the tokens that were drawn."""
    for reply in replies:
        for _ in steps:
            is_last = len(reply.completion.ids) + 1 == reply.length
            reply.add(_END if is_last else _WORD, 0.0)
