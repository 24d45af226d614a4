"""Attention over a packed row in which several replies follow one copy of their prompt.

It plugs into transformers' attention and mask interfaces, so it knows no architecture. Nothing
is cached between layers, so gradient checkpointing can replay any of them.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from lightning_cohort.objective.packing import Segment

IMPLEMENTATION = "lightning_cohort"


class _Window(NamedTuple):
    """Travels to each layer in place of the mask that the model asked for."""

    size: int | None


class _Bucket:
    """Segments of similar size, as a padded batch of indices into the packed row."""

    def __init__(self, segments: list[Segment], device: torch.device) -> None:
        self.queries = _padded([list(s.tokens) for s in segments], device)
        self.keys = _padded([[*s.context, *s.tokens] for s in segments], device)
        self._offsets = torch.tensor([len(s.context) for s in segments], device=device)
        self._masks: dict[tuple[int | None, torch.dtype], Tensor] = {}

    def mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        """Padded keys lie after every real query of their row, so causality hides them too."""
        if (window, dtype) not in self._masks:
            device = self.keys.device
            at = self._offsets[:, None] + torch.arange(self.queries.shape[1], device=device)
            keys = torch.arange(self.keys.shape[1], device=device)
            at = at.clamp(max=len(keys) - 1)[:, None, :, None]
            hidden = keys > at
            if window is not None:
                hidden |= keys <= at - window
            mask = torch.zeros(hidden.shape, dtype=dtype, device=device)
            self._masks[window, dtype] = mask.masked_fill_(hidden, -torch.inf)
        return self._masks[window, dtype]


class Layout:
    """Which packed tokens each one attends to. Memory follows the segments, not the row squared."""

    def __init__(self, segments: Sequence[Segment], device: torch.device) -> None:
        by_size = defaultdict(list)
        for segment in segments:
            length = len(segment.tokens)
            sizes = (max(length, 16), len(segment.context) + length)
            by_size[tuple(size.bit_length() for size in sizes)].append(segment)
        self.buckets = [_Bucket(members, device) for members in by_size.values()]
        # Where each packed token's output lies among the buckets' padded outputs.
        places, start = [0] * sum(len(segment.tokens) for segment in segments), 0
        for bucket, members in zip(self.buckets, by_size.values(), strict=True):
            for _, tokens in members:
                places[tokens.start : tokens.stop] = range(start, start + len(tokens))
                start += bucket.queries.shape[1]
        self.places = torch.tensor(places, device=device)


def _padded(rows: list[list[int]], device: torch.device) -> Tensor:
    width = max(map(len, rows))
    return torch.tensor([row + row[-1:] * (width - len(row)) for row in rows], device=device)


def _gather(states: Tensor, indices: Tensor) -> Tensor:
    """[1, heads, tokens, size] to [rows, heads, length, size]."""
    picked = states[0].transpose(0, 1).index_select(0, indices.flatten())
    return picked.unflatten(0, indices.shape).transpose(1, 2)


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Window,
    *,
    cohort_layout: Layout,
    scaling: float | None = None,
    softcap: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("s_aux", "position_bias")):
        raise NotImplementedError("attention sinks and position biases")
    if key.device.type != "cpu" or softcap is not None:
        # Only the CPU's fused kernel takes grouped heads together with a mask.
        groups = query.shape[1] // key.shape[1]
        key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
    outputs = []
    for bucket in cohort_layout.buckets:
        q = _gather(query, bucket.queries)
        k, v = _gather(key, bucket.keys), _gather(value, bucket.keys)
        mask = bucket.mask(attention_mask.size, v.dtype)
        if softcap is None:
            grouped = q.shape[1] != k.shape[1]
            output = scaled_dot_product_attention(q, k, v, mask, scale=scaling, enable_gqa=grouped)
        else:
            scores = q @ k.transpose(2, 3) * (scaling or q.shape[-1] ** -0.5)
            scores = (scores / softcap).tanh() * softcap + mask
            output = scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v
        outputs.append(output.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs).index_select(0, cohort_layout.places)[None], None


def _mask(local_size: int | None = None, **_: Any) -> _Window:
    return _Window(local_size)


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, _mask)
