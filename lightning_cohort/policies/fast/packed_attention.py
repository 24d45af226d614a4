"""Attention over a packed row, in which several replies follow one copy of their prompt.

The row is cut into blocks: some queries, and the keys that they may see. A prompt or a long reply
is a causal block, which needs no mask and so can take the flash kernel. Short replies and sliding
windows use masked blocks of a few hundred queries, so that no mask grows with a reply's square.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from lightning_cohort.objective.packing import Packed, Segment
from lightning_cohort.policies.fast.causal_attention import causal_attention
from lightning_cohort.policies.fast.shared_attention import Attention, AttentionOptions

MASKED_QUERIES = 512  # The most queries in one masked block


class _Block(NamedTuple):
    """Indices into the packed row. The keys are those of `context`, and then the queries' own."""

    context: Sequence[int]
    queries: range
    is_causal: bool


class PackedAttention:
    """Nothing is carried from layer to layer, so gradient checkpointing can replay any of them."""

    def __init__(self, packed: Packed, visible: Sequence[int], device: torch.device) -> None:
        """`visible` is the last position that each token sees, which in text is its own."""
        owners = [n for n, segment in enumerate(packed.segments) for _ in segment.tokens]
        self._packed, self._visible = packed, list(visible)
        self._tokens = torch.tensor([packed.positions, visible, owners], device=device)
        self._layouts: dict[tuple[int | None, bool], tuple[list[_Bucket], Tensor]] = {}

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        kind = options.window, options.has_fused_kernel
        if kind not in self._layouts:
            self._layouts[kind] = self._layout(*kind)
        buckets, places = self._layouts[kind]
        states = query.to(value.dtype), key.to(value.dtype), value
        outputs = [
            bucket.attend(*states, options).transpose(1, 2).flatten(0, 1) for bucket in buckets
        ]
        return torch.cat(outputs).index_select(0, places)[None]

    def _layout(self, window: int | None, is_fused: bool) -> tuple[list["_Bucket"], Tensor]:
        """The buckets, and where each query's output lies among their padded outputs."""
        by_size, cached = defaultdict(list), self._packed.cached
        for number, block in enumerate(self._blocks(window, is_fused)):
            context, length = len(block.context), len(block.queries)
            if not is_fused or (block.is_causal and (context or length > MASKED_QUERIES)):
                size: object = number  # Alone: padding would cost more than a call does.
            else:
                query_bits, key_bits = max(length, 16).bit_length(), (context + length).bit_length()
                size = block.is_causal, query_bits, key_bits
            by_size[size].append(block)
        buckets = [_Bucket(blocks, self._tokens, cached) for blocks in by_size.values()]
        places, start = [0] * len(self._visible), 0
        for bucket, blocks in zip(buckets, by_size.values(), strict=True):
            for _, span, _ in blocks:
                places[span.start : span.stop] = range(start, start + len(span))
                start += bucket.queries.shape[1]
        return buckets, self._tokens.new_tensor(places[cached:])

    def _blocks(self, window: int | None, is_fused: bool) -> Iterator[_Block]:
        reach = (window or len(self._visible)) - 1
        for context, tokens in _join_short_replies(self._packed.fed_segments):
            at = slice(tokens.start, tokens.stop)
            is_text = self._visible[at] == self._packed.positions[at]
            sees_all = len(context) + len(tokens) - 1 <= reach
            if is_fused and is_text and sees_all and (not context or len(tokens) > MASKED_QUERIES):
                yield _Block(context, tokens, is_causal=True)
                continue
            sequence = [*context, *tokens]
            step = MASKED_QUERIES if is_text else len(tokens)  # An image's tokens may see ahead.
            for start in range(0, len(tokens), step):
                end = len(context) + start
                before = sequence[max(0, end - reach) : end]
                yield _Block(before, tokens[start : start + step], is_causal=False)


def attend_in_rows(
    attend: Attention, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
) -> Tensor:
    """Give a batch's rows end to end to the attention of a packed row."""
    q, k, v = (x.transpose(1, 2).flatten(0, 1)[None].transpose(1, 2) for x in (query, key, value))
    return attend(q, k, v, options)[0].unflatten(0, (len(query), -1))


def _join_short_replies(segments: Sequence[Segment]) -> list[Segment]:
    """Short replies to one prompt attend together, so that its keys are not copied for each."""
    joined: list[Segment] = []
    for context, tokens in segments:
        follows = context and joined and joined[-1].context == context
        if follows and len(joined[-1].tokens) + len(tokens) <= min(len(context), MASKED_QUERIES):
            tokens = range(joined.pop().tokens.start, tokens.stop)
        joined.append(Segment(context, tokens))
    return joined


class _Bucket:
    """Blocks of one kind and a similar size, as a padded batch."""

    def __init__(self, blocks: list[_Block], tokens: Tensor, cached: int) -> None:
        self.is_causal = blocks[0].is_causal
        self.queries = _padded([list(b.queries) for b in blocks], tokens.device)
        # On a GPU, torch copies a mask in every layer unless its width is a multiple of 8 or 16.
        multiple = 16 if tokens.is_cuda and not self.is_causal else 1
        self.keys = _padded([[*b.context, *b.queries] for b in blocks], tokens.device, multiple)
        self._fed_queries = self.queries - cached
        self._tokens = tokens
        self._sizes = tokens.new_tensor([(len(b.context), len(b.queries)) for b in blocks])
        self._mask: Tensor | None = None

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        if not options.has_fused_kernel:  # Computed again in the backward pass, and not stored
            return checkpoint(self._attend_unfused, query, key, value, options, use_reentrant=False)
        # On a GPU, only the flash kernel takes grouped heads, and older cards do not have it.
        q, k, v = self._gather(query, key, value, repeat_heads=not key.is_cpu)
        shared: dict[str, Any] = {"scale": options.scale, "enable_gqa": q.shape[1] > k.shape[1]}
        if self.is_causal:
            return causal_attention(q, k, v, **shared)
        if self._mask is None:
            hidden = self._hidden(options.window)
            self._mask = v.new_zeros(hidden.shape).masked_fill_(hidden, -torch.inf)
        return scaled_dot_product_attention(q, k, v, self._mask, **shared)

    def _attend_unfused(
        self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        q, k, v = self._gather(query, key, value, repeat_heads=True)
        return options.weights(q @ k.mT, self._hidden(options.window)).to(v.dtype) @ v

    def _gather(
        self, query: Tensor, key: Tensor, value: Tensor, repeat_heads: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = _rows(query, self._fed_queries), _rows(key, self.keys), _rows(value, self.keys)
        if repeat_heads and (groups := q.shape[1] // k.shape[1]) > 1:
            k, v = k.repeat_interleave(groups, 1), v.repeat_interleave(groups, 1)
        return q, k, v

    def _hidden(self, window: int | None) -> Tensor:
        at, visible, owner = self._tokens[:, self.queries, None]
        key_at, _, key_owner = self._tokens[:, self.keys[:, None]]
        context, own = self._sizes.T[..., None, None]
        column = torch.arange(self.keys.shape[1], device=at.device)
        hidden = (key_owner != owner) & (column >= context)
        hidden |= (key_at > visible) | (column >= context + own)
        if window is not None:
            hidden |= key_at <= at - window
        return hidden[:, None]


def _padded(rows: list[list[int]], device: torch.device, multiple: int = 1) -> Tensor:
    width = math.ceil(max(map(len, rows)) / multiple) * multiple
    return torch.tensor([row + row[-1:] * (width - len(row)) for row in rows], device=device)


def _rows(states: Tensor, indices: Tensor) -> Tensor:
    """[1, heads, tokens, size] to [rows, heads, length, size]."""
    picked = states[0].transpose(0, 1).index_select(0, indices.flatten())
    return picked.unflatten(0, indices.shape).transpose(1, 2)
