"""The kernels and bytes of one real decode step, on fake CUDA tensors."""

from contextlib import nullcontext
from unittest.mock import patch

from benchmarks.decode_cost.counting import Count
from benchmarks.decode_cost.inductor import counting_compiled
from benchmarks.decode_cost.replies import COMPILED, EAGER, SetReply, decode
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.transformers import step
from lightning_cohort.rollout.engines.transformers.drawing import draw
from lightning_cohort.rollout.engines.transformers.fused_attention import ChunkTable

ROWS, GROUP, _PROMPT = 64, 8, 16


class StepCount(Count):
    """Its parts are `attention`, `draw` and `rest`.

    Attention's bytes depend on the tables' values, so rollouts.py counts them.
    """

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.namespace != "lightning_cohort":
            return super().__torch_dispatch__(operation, types, args, kwargs)
        table = ChunkTable(*next(each for each in args if isinstance(each, list)))
        with self.part("attention"):
            for _ in range(1 + bool(len(table.prompts)) + bool(len(table.replies))):
                self.add("fused_attention", 0)
        return operation(*args, **(kwargs or {}))


def count_step(base, adapters, setup, compiled):
    """One replay of the step's graph for 64 rows, with the copies into and out of the graph."""
    count, outputs = StepCount(), []

    def counted_draw(*args):
        with count.part("draw"):
            return draw(*args)

    def replay(forward, *inputs):
        if not outputs:
            with count:
                outputs.extend(each.clone() for each in forward(*(x.clone() for x in inputs)))
        return tuple(outputs)

    replies = [[] for _ in adapters]
    for number in range(ROWS):
        group = number // GROUP
        replies[group % len(adapters)].append(SetReply((group,) * _PROMPT, 2, setup.reply))
    sampling = Sampling(temperature=1 if setup.top_p == 1 else 0.6, top_p=setup.top_p)
    options = {"shortcuts": COMPILED if compiled else EAGER, "sampling": sampling}
    compiler = counting_compiled(count) if compiled else nullcontext()
    with compiler, patch.object(step, "draw", counted_draw):
        decode(base, adapters, replies, graph=replay, cache_bytes=2**40, **options)
    return count
