"""Short ways to run the transformers engine, and a stand-in for CUDA graphs on a CPU."""

from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.transformers import decoder
from lightning_cohort.rollout.engines.transformers.engine import TransformersEngine
from lightning_cohort.rollout.limits import MemoryLimits
from tests import tiny


def engine_of(cohort, cache_bytes=2**30, rows=256, ends=True):
    for policy in () if ends else cohort.local_models.values():
        policy.chat.end_ids = frozenset()
    return TransformersEngine(cohort.local_models, MemoryLimits(cache_bytes, rows))


def sample(engine, jobs, **options):
    counted = []
    found = engine.sample(jobs, Sampling(**options), counted.append)
    assert sum(counted) == sum(job.max_new_tokens for job in jobs)
    return found


def assert_logprobs_are_plain(plain_models, jobs, replies, temperature=1.0, atol=2e-4):
    for job, reply in zip(jobs, replies, strict=True):
        with torch.no_grad():
            model = plain_models[job.policy]
            expected = tiny.plain_logprobs(model, job.prompt, tuple(reply.ids), temperature)
        assert reply.logprobs == pytest.approx(expected.tolist(), abs=atol)


@contextmanager
def fed_shapes(cohort):
    """The shape of the token ids of each forward call."""
    shapes = []

    def note(_, args, kwargs):
        shapes.append(tuple(kwargs["input_ids"].shape))

    with cohort.bases[0].scorer.model.register_forward_pre_hook(note, with_kwargs=True):
        yield shapes


class RecordedGraph(TorchDispatchMode):
    """As in a CUDA graph, a replay runs no Python: only the same kernels on the same memory.

    A capture must change nothing, so what the kernels wrote is put back afterwards.
    """

    captures = replays = 0

    def __init__(self):
        super().__init__()
        self.calls, self.overwritten = [], []

    def __torch_dispatch__(self, kernel, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if kernel in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.nonzero.default):
            self.undo()
            raise RuntimeError("called a synchronizing CUDA operation")
        if kernel._schema.is_mutable:
            self.overwritten.append((args[0], args[0].clone()))
        result = kernel(*args, **kwargs)
        if not kernel.is_view:
            self.calls.append((kernel, args, kwargs, result))
        return result

    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)

    def replay(self):
        RecordedGraph.replays += 1
        with torch.autocast("cpu", enabled=False):
            for kernel, args, kwargs, result in self.calls:
                again = kernel(*args, **kwargs)
                for kept, new in zip(tree_leaves(result), tree_leaves(again), strict=True):
                    if isinstance(kept, torch.Tensor) and kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)


def emulate_cuda_graphs(monkeypatch):
    @contextmanager
    def capture(graph, **_):
        RecordedGraph.captures += 1
        with graph:
            yield
        graph.undo()

    monkeypatch.setattr(decoder, "has_graphs", lambda _: True)
    monkeypatch.setattr(RecordedGraph, "captures", 0)
    monkeypatch.setattr(RecordedGraph, "replays", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "stream", lambda _: nullcontext())
    for name in ("Stream", "synchronize", "get_sync_debug_mode", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
