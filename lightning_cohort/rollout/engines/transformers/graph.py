"""Replay a function's kernels as a CUDA graph, at the cost of one launch."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import Any

import torch
from torch import Tensor

_Step = Callable[..., tuple[Tensor, ...]]


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class Replayed:
    """A function run as a CUDA graph. It may read only its arguments and tensors that never move.

    The first call with new shapes runs as usual, which warms the kernels up, and is then captured.
    Only the latest graph is kept. The function is not: if it is a method of this object's owner,
    that cycle would keep the KV cache alive through the update.
    """

    def __init__(self, refuses_syncs: bool) -> None:
        self._guard = _refusing_syncs if refuses_syncs else nullcontext
        self._inputs: list[Tensor] = []
        self._graph: Any = None
        self._outputs: tuple[Tensor, ...] = ()

    def __call__(self, function: _Step, *inputs: Tensor) -> tuple[Tensor, ...]:
        if [given.shape for given in inputs] != [kept.shape for kept in self._inputs]:
            return self._run_and_capture(function, [given.clone() for given in inputs])
        for kept, given in zip(self._inputs, inputs, strict=True):
            kept.copy_(given)
        self._graph.replay()
        return tuple(output.clone() for output in self._outputs)

    def _run_and_capture(self, function: _Step, inputs: list[Tensor]) -> tuple[Tensor, ...]:
        torch.cuda.synchronize()
        self._graph, self._inputs, self._outputs = None, [], ()
        stream = _capture_stream(inputs[0].device)
        with torch.cuda.stream(stream), self._guard():
            outputs = function(*inputs)
        graph = torch.cuda.CUDAGraph()
        # Other threads, such as NCCL's watchdog, may go on calling CUDA.
        capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
        with _no_garbage_collection(), capture:
            self._outputs = function(*inputs)
        self._graph, self._inputs = graph, inputs
        return outputs


@cache
def _capture_stream(device: torch.device) -> Any:
    """One for all graphs, because cuBLAS keeps a workspace for each stream that it has seen."""
    return torch.cuda.Stream(device)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Destroying an earlier graph during a capture is an error in CUDA."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def _refusing_syncs() -> Iterator[None]:
    """Raise an error on any GPU-to-CPU sync, which could break CUDA during a capture."""
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
        torch.cuda.synchronize()
