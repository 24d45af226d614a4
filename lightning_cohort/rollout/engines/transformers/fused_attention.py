"""One token's attention for each row on a GPU: the kernels' tables, and their launch."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_cohort.core.hardware import outside_deterministic_mode
from lightning_cohort.policies.fast.shared_attention import AttentionOptions
from lightning_cohort.rollout.engines.transformers.layout import Layout, filled, power_of_two
from lightning_cohort.rollout.engines.transformers.paged_attention import LayerPages

CHUNK_TOKENS = 512  # A longer prompt or reply is divided among programs, to keep the GPU busy.
_NOBODY = -1
_USUAL_GROUP = 8  # Replies to a prompt. One program reads the prompt for this many of them.
_TILE_BYTES = 8192  # Of a program's keys or values at a time. Its queries may take twice as many.


def has_fused_attention(device: torch.device) -> bool:
    return device.type == "cuda"


class ChunkTable(NamedTuple):
    """A `Layout` as tensors, for one step.

    A chunk is a run of places in a line. It is listed as its first place, its end, the slot of its
    partial result among those of a row, and the rows that read it. -1 stands for no row.

    Attributes:
        last: For each row, the place of this step's token.
        pages: For each row, its line's pages.
        tails: For each row, the place after its last chunk, and the number of its chunks.
        prompts: The prompts' chunks, which cover them whole.
        replies: The replies' full chunks, each with one reader.
    """

    last: Tensor
    pages: Tensor
    tails: Tensor
    prompts: Tensor
    replies: Tensor


class ChunkSizes(NamedTuple):
    """With the number of rows, all that the shapes of a `ChunkTable` depend on.

    They allow for the replies' full lengths. A spare chunk costs only a program that ends at once.
    """

    columns: int
    prompt_chunks: int
    reply_chunks: int
    readers: int

    @classmethod
    def of(cls, layout: Layout) -> "ChunkSizes":
        lines, size, readers = layout.lines, layout.page_size, layout.readers
        chunks = sum(line.longest // CHUNK_TOKENS for line in lines)
        return cls(
            max(len(line.prompt) + math.ceil(line.longest / size) for line in lines),
            sum(math.ceil(len(pages) * size / CHUNK_TOKENS) for pages in readers),
            min(chunks, layout.pool_pages * size // CHUNK_TOKENS),
            max(map(len, readers.values())),
        )

    def padded(self, layout: Layout, current: "ChunkSizes | None") -> "ChunkSizes":
        """Each new size costs a CUDA graph, so sizes only grow, and to powers of two."""
        sizes = (power_of_two(size) if size else 0 for size in self)
        return ChunkSizes(*map(max, sizes, current or self))

    def tables(self, layout: Layout) -> list[ChunkTable]:
        """One table for each step."""
        lines, size = layout.lines, layout.page_size
        prompts, replies, tails = [], [], []
        for pages, rows in layout.readers.items():
            end, readers = len(pages) * size, filled(rows, self.readers, _NOBODY)
            for slot, start in enumerate(range(0, end, CHUNK_TOKENS)):
                first = max(start, lines[rows[0]].first)
                prompts.append([first, min(start + CHUNK_TOKENS, end), slot, *readers])
        for row, line in enumerate(lines):
            start = len(line.prompt) * size
            slot = math.ceil(start / CHUNK_TOKENS)
            while start + CHUNK_TOKENS <= line.last[0]:
                replies.append([start, start + CHUNK_TOKENS, slot, row])
                start, slot = start + CHUNK_TOKENS, slot + 1
            tails.append([start, slot])
        prompts += [[_NOBODY] * (3 + self.readers)] * (self.prompt_chunks - len(prompts))
        replies += [[_NOBODY] * 4] * (self.reply_chunks - len(replies))
        columns = [filled(line.prompt + line.reply, self.columns, 0) for line in lines]
        fixed = [*map(layout.tensor, (columns, tails, prompts, replies))]
        lasts = layout.tensor([*zip(*(line.last for line in lines), strict=True)])
        return [ChunkTable(last, *fixed) for last in lasts]

    @staticmethod
    def attention(layers: Sequence[LayerPages], *table: Tensor) -> "FusedAttention":
        return FusedAttention(layers, ChunkTable(*table))


class FusedAttention:
    """The `cohort_attention` of one decode step."""

    def __init__(self, layers: Sequence[LayerPages], table: ChunkTable) -> None:
        self._layers, self._table = iter(layers), table

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        pools, table = next(self._layers), list(self._table)
        limits = options.scale, options.window or 0, options.softcap or 0.0
        return fused_attention(query, key, value, options.sinks, *pools, table, *limits)


# As an operator, it can be replayed by the tests' stand-in for a graph, and run on fake tensors.
@torch.library.custom_op("lightning_cohort::fused_attention", mutates_args=("keys", "values"))
def fused_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sinks: Tensor | None,
    keys: Tensor,
    values: Tensor,
    table: list[Tensor],
    scale: float,
    window: int,
    softcap: float,
) -> Tensor:
    """Store each row's `key` and `value` in the pools, and attend. 0 means no window or no cap."""
    from lightning_cohort.rollout.engines.transformers import attention_kernels as kernels

    last, pages, tails, prompts, replies = table
    (rows, heads, _, key_size), (_, key_heads, page_size, value_size) = query.shape, values.shape
    group, columns = heads // key_heads, pages.shape[1]
    key_block, value_block = (max(16, power_of_two(size)) for size in (key_size, value_size))
    tile = _TILE_BYTES // (max(key_block, value_block) * keys.itemsize)
    sizes = key_heads, group, key_size, value_size, power_of_two(group), min(32, max(16, tile))
    one_row = kernels.Shape(*sizes, key_block, value_block, scale, window, softcap)
    many_rows = replace(one_row, query_block=min(_USUAL_GROUP * one_row.query_block, 2 * tile, 64))

    slots = math.ceil(columns * page_size / CHUNK_TOKENS) + 1
    with outside_deterministic_mode():  # It would fill the slots, of which most are never used.
        outputs = query.new_empty(rows, slots, heads, value_size, dtype=torch.float32)
        partial = outputs, outputs.new_empty(rows, slots, heads, 2)
    queries, cache = (query, query.stride()), (keys, values, pages, last)
    for chunks, shape in ((prompts, many_rows), (replies, one_row)):
        if len(chunks):
            readers = chunks.shape[1] - 3
            grid = len(chunks), key_heads, math.ceil(readers * group / shape.query_block)
            arguments = *queries, *cache, chunks, *partial, page_size, columns, readers, slots
            kernels.attend_to_chunks[grid](*arguments, shape, **_options(shape.query_block))
    result = _empty_result(query, key, value, sinks, keys, values)
    new = *queries, key, key.stride(), value, value.stride(), sinks
    given = *new, *cache, tails, *partial, result, page_size, columns, slots
    kernels.finish_rows[rows, key_heads](*given, one_row, **_options(one_row.query_block))
    return result


@fused_attention.register_fake
def _empty_result(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    sinks: Tensor | None,
    keys: Tensor,
    values: Tensor,
    *_: object,
) -> Tensor:
    return values.new_empty(len(query), 1, query.shape[1], values.shape[-1])


def _options(query_block: int) -> dict[str, int]:
    """Two stages keep a program within a T4's 64 KB of shared memory."""
    return {"num_warps": 8 if query_block > 16 else 4, "num_stages": 2}
