"""Linear layers that are given the same input, such as the query, key and value projections."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.core.hardware import release_freed_memory


@torch.inference_mode(False)  # Inference tensors have no version.
def find_shared_inputs(model: Any) -> list[list[torch.nn.Module]]:
    """Each run of one module's linear layers that a forward pass calls once, on the same tensor."""
    parents: dict[Any, Any] = {
        child: parent
        for parent in model.modules()
        for child in parent.children()
        if isinstance(child, torch.nn.Linear)
    }
    calls: list[tuple[torch.nn.Module, Tensor, int]] = []

    def record(layer: torch.nn.Module, args: tuple[Tensor, ...]) -> None:
        # A tensor that is changed in place gets a new version.
        calls.extend((layer, x, x._version) for x in args[:1])

    with ExitStack() as hooks:
        for layer in parents:
            hooks.enter_context(layer.register_forward_pre_hook(record))
        model(input_ids=torch.ones(1, 2, dtype=torch.long, device=model.device), use_cache=False)
    counts = Counter(layer for layer, _, _ in calls)
    once = [call for call in calls if counts[call[0]] == 1]
    runs = groupby(once, lambda call: (parents[call[0]], id(call[1]), call[2]))
    return [[layer for layer, _, _ in run] for _, run in runs]


@torch.inference_mode(False)  # Training could not use a weight that was made in that mode.
def joined_weight(layers: Sequence[Any]) -> Tensor:
    """The layers' weights as one matrix, with no second copy: each becomes a view of it."""
    weights, rows = [layer.weight for layer in layers], [layer.out_features for layer in layers]
    first, storage = weights[0], weights[0].untyped_storage()
    is_joined = first.is_contiguous() and storage.nbytes() == sum(w.nbytes for w in weights)
    if is_joined and all(weight.untyped_storage() is storage for weight in weights):
        return first.data.as_strided((sum(rows), first.shape[1]), first.stride())
    joined = torch.cat([weight.data for weight in weights])
    for weight, view in zip(weights, joined.split(rows), strict=True):
        weight.data = view
    if joined.is_cpu:
        release_freed_memory()
    return joined


def joined_bias(layers: Sequence[Any]) -> Tensor | None:
    if all(layer.bias is None for layer in layers):
        return None
    parts = [x.weight.new_zeros(x.out_features) if x.bias is None else x.bias for x in layers]
    return torch.cat(parts)
