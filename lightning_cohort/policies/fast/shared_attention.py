"""Attention over a packed row in which several replies follow one copy of their prompt.

It plugs into transformers' attention and mask interfaces, so it knows no architecture. Nothing
is cached between layers, so gradient checkpointing can replay any of them.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface

from lightning_cohort.objective.packing import Packed, Segment

IMPLEMENTATION = "lightning_cohort"


class _Window(NamedTuple):
    """Passed to each layer in place of its attention mask. It holds only the window's size."""

    size: int | None


class AttentionOptions(NamedTuple):
    """How one layer attends."""

    scale: float
    softcap: float | None
    window: int | None

    def finish(self, products: Tensor) -> Tensor:
        if self.softcap is None:
            return products * self.scale
        return (products * (self.scale / self.softcap)).tanh() * self.softcap


class _Bucket:
    """Blocks of similar size, as a padded batch of indices into the packed row."""

    def __init__(self, blocks: list[Segment], tokens: Tensor) -> None:
        self.queries = _padded([list(b.tokens) for b in blocks], tokens.device)
        self.keys = _padded([[*b.context, *b.tokens] for b in blocks], tokens.device)
        self.is_causal = not any(block.context for block in blocks) and torch.equal(*tokens[:2])
        self._tokens = tokens
        self._sizes = tokens.new_tensor([(len(b.context), len(b.tokens)) for b in blocks])
        self._masks: dict[tuple[int | None, torch.dtype], Tensor] = {}

    def mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if (window, dtype) not in self._masks:
            at, visible, owner = self._tokens[:, self.queries, None]
            key_at, _, key_owner = self._tokens[:, self.keys[:, None]]
            context, own = self._sizes.T[..., None, None]
            column = torch.arange(self.keys.shape[1], device=at.device)
            hidden = (key_owner != owner) & (column >= context)
            hidden |= (key_at > visible) | (column >= context + own)
            if window is not None:
                hidden |= key_at <= at - window
            mask = torch.zeros(hidden.shape, dtype=dtype, device=at.device)
            self._masks[window, dtype] = mask.masked_fill_(hidden, -torch.inf)[:, None]
        return self._masks[window, dtype]


class Layout:
    """Which packed tokens each one attends to. Masks are per segment, not for the whole row."""

    def __init__(self, packed: Packed, visible: Sequence[int], device: torch.device) -> None:
        """`visible` is the last position that each token sees, which in text is its own."""
        owners = [n for n, segment in enumerate(packed.segments) for _ in segment.tokens]
        tokens = torch.tensor([packed.positions, visible, owners], device=device)
        by_size = defaultdict(list)
        for block in _blocks(packed.segments):
            length = len(block.tokens)
            sizes = (max(length, 16), len(block.context) + length)
            by_size[bool(block.context), *(size.bit_length() for size in sizes)].append(block)
        self.buckets = [_Bucket(members, tokens) for members in by_size.values()]
        # Where each packed token's output lies among the buckets' padded outputs.
        places, start = [0] * len(owners), 0
        for bucket, members in zip(self.buckets, by_size.values(), strict=True):
            for _, span in members:
                places[span.start : span.stop] = range(start, start + len(span))
                start += bucket.queries.shape[1]
        self.places = torch.tensor(places, device=device)

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, settings: AttentionOptions
    ) -> Tensor:
        if key.device.type != "cpu" or settings.softcap is not None:
            # Only the CPU's fused kernel takes grouped heads together with a mask.
            groups = query.shape[1] // key.shape[1]
            key, value = key.repeat_interleave(groups, 1), value.repeat_interleave(groups, 1)
        options: dict[str, Any] = {
            "scale": settings.scale,
            "enable_gqa": query.shape[1] > key.shape[1],
        }
        outputs = []
        for bucket in self.buckets:
            q = _gather(query, bucket.queries)
            k, v = _gather(key, bucket.keys), _gather(value, bucket.keys)
            if settings.softcap is not None:
                scores = settings.finish(q @ k.mT) + bucket.mask(settings.window, v.dtype)
                output = scores.softmax(-1, dtype=torch.float32).to(v.dtype) @ v
            elif bucket.is_causal and k.shape[2] <= (settings.window or math.inf):
                output = scaled_dot_product_attention(q, k, v, is_causal=True, **options)
            else:
                mask = bucket.mask(settings.window, v.dtype)
                output = scaled_dot_product_attention(q, k, v, mask, **options)
            outputs.append(output.transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self.places)[None]


def _blocks(segments: Sequence[Segment]) -> list[Segment]:
    """Short replies to one prompt attend together, so that its keys are not copied for each."""
    blocks: list[Segment] = []
    for context, tokens in segments:
        joins = context and blocks[-1].context == context
        if joins and len(blocks[-1].tokens) + len(tokens) <= len(context):
            tokens = range(blocks.pop().tokens.start, tokens.stop)
        blocks.append(Segment(context, tokens))
    return blocks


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
    cohort_layout: Any,
    scaling: float | None = None,
    softcap: float | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("s_aux", "position_bias")):
        raise NotImplementedError("attention sinks and position biases")
    settings = AttentionOptions(scaling or query.shape[-1] ** -0.5, softcap, attention_mask.size)
    return cohort_layout.attend(query, key, value, settings), None


def _mask(local_size: int | None = None, **_: Any) -> _Window:
    return _Window(local_size)


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, _mask)
