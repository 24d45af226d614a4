"""Short ways to run the transformers engine, and a stand-in for CUDA graphs on a CPU."""

from contextlib import ExitStack, contextmanager, nullcontext
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lightning_cohort.core.progress import Progress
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
    progress = Progress(total=sum(job.max_new_tokens for job in jobs))
    found = engine.sample(jobs, Sampling(**options), progress)
    assert progress.done == progress.total == sum(len(reply.ids) for reply in found)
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


_ATEN = torch.ops.aten
# The kernels that make CUDA wait for the device, or copy from the host, inside their C++ code
_HIDDEN_SYNCS = {
    _ATEN._grouped_mm,  # Reads its offsets, except in bf16 on sm90 and sm100
    _ATEN.lift_fresh,  # torch.tensor([...]), whose values come from the host
    _ATEN.is_nonzero,
    _ATEN.equal,
    _ATEN.bincount,
    _ATEN.masked_select,
    _ATEN.masked_scatter,
    _ATEN.masked_scatter_,
    _ATEN._linalg_check_errors,
}
_INDEXING = {_ATEN.index, _ATEN.index_put, _ATEN.index_put_, _ATEN._index_put_impl_}


def syncs_on_cuda(kernel, args, kwargs):
    if kernel.overloadpacket in _INDEXING:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    if kwargs.get("output_size") is not None:  # As repeat_interleave can be told
        return False
    reads_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return (
        kernel.overloadpacket in _HIDDEN_SYNCS
        or bool(reads_values & set(kernel.tags))
        or kernel.name() == "transformers::grouped_mm_fallback"
    )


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
        if syncs_on_cuda(kernel, args, kwargs):
            raise RuntimeError(f"called a synchronizing CUDA operation, {kernel}")
        for given, parameter in zip(args, kernel._schema.arguments, strict=False):
            if parameter.is_write:
                self.overwritten.append((given, given.clone()))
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
        with ExitStack() as on_exit:
            on_exit.callback(graph.undo)
            on_exit.enter_context(graph)
            for name in ("tolist", "numpy"):  # These reach no kernel on a CPU.
                on_exit.enter_context(mock.patch.object(torch.Tensor, name, read_by_python))
            yield

    def read_by_python(*_):
        raise RuntimeError("called a synchronizing CUDA operation, a copy to the host")

    monkeypatch.setattr(decoder, "has_graphs", lambda _: True)
    monkeypatch.setattr(RecordedGraph, "captures", 0)
    monkeypatch.setattr(RecordedGraph, "replays", 0)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", RecordedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture)
    monkeypatch.setattr(torch.cuda, "stream", lambda _: nullcontext())
    for name in ("Stream", "synchronize", "get_sync_debug_mode", "set_sync_debug_mode"):
        monkeypatch.setattr(torch.cuda, name, lambda *_: None)
