"""The kernels and bytes of one real decode step, on fake CUDA tensors."""

from contextlib import ExitStack, nullcontext
from unittest.mock import patch

from benchmarks.decode_cost.bases import fake_base
from benchmarks.decode_cost.counting import Count
from benchmarks.decode_cost.inductor import counting_compiled
from benchmarks.decode_cost.models import MODELS
from benchmarks.decode_cost.replies import COMPILED, EAGER, SetReply, decode
from lightning_cohort.policies.architecture import decoder_layers
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.transformers import step
from lightning_cohort.rollout.engines.transformers.fused_attention import ChunkTable

ROWS, GROUP, _PROMPT = 64, 8, 16


class StepCount(Count):
    """Its parts are `attention`, `draw`, the decoder's `layers` without attention, and `rest`.

    Attention's bytes depend on the tables' values, so rollouts.py counts them.
    """

    launches = 0  # Of one layer's attention

    def add(self, name, size):
        if "attention" not in name or self._part is None:
            super().add(name, size)
            return
        with self.part("attention"):
            for _ in range(self.launches):
                super().add("fused_attention", 0)

    def counted(self, function, part, times=1):
        def run(*args, **kwargs):
            with self.part(part), patch.object(self, "times", times):
                return function(*args, **kwargs)

        return run


def count_steps(setup):
    """The setup's eager step and its compiled one."""
    config, repeats = MODELS[setup.model].shortened()
    with fake_base(config, setup) as (base, adapters):
        return [_count(base, adapters, repeats, setup, compiled) for compiled in (False, True)]


def _count(base, adapters, repeats, setup, compiled):
    """One replay of the step's graph for 64 rows, with the copies into and out of the graph."""
    count, outputs = StepCount(), []

    def replay(forward, *inputs):
        if outputs:
            return tuple(outputs)
        table = ChunkTable(*inputs[-len(ChunkTable._fields) :])
        count.launches = 1 + bool(len(table.prompts)) + bool(len(table.replies))
        with ExitStack() as stack:
            for layer, times in zip(decoder_layers(base.scorer.model), repeats, strict=True):
                counted = count.counted(layer.forward, "layers", times)
                stack.enter_context(patch.object(layer, "forward", counted))
            stack.enter_context(patch.object(step, "draw", count.counted(step.draw, "draw")))
            stack.enter_context(count)
            outputs.extend(each.clone() for each in forward(*(x.clone() for x in inputs)))
        return tuple(outputs)

    replies = [[] for _ in adapters]
    for number in range(ROWS):
        group = number // GROUP
        replies[group % len(adapters)].append(SetReply((group,) * _PROMPT, 2, setup.reply))
    sampling = Sampling(temperature=1 if setup.top_p == 1 else 0.6, top_p=setup.top_p)
    options = {"shortcuts": COMPILED if compiled else EAGER, "sampling": sampling}
    with counting_compiled(count) if compiled else nullcontext(), base.compiled.raising_errors():
        decode(base, adapters, replies, graph=replay, cache_bytes=2**40, **options)
    return count
