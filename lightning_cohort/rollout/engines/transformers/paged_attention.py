"""One token's attention for each row, in plain torch. The fused kernel is checked against this.

The pages are never copied. Each one is multiplied with the queries of the rows that read it: one
row for a reply's page, and the whole group for a prompt's. The results are then summed by row. So a
step reads each prompt's keys once, and nothing is padded to the longest row.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_cohort.policies.fast.shared_attention import AttentionOptions
from lightning_cohort.rollout.engines.transformers.layout import Layout, filled

_NO_SCORE = -1e30  # A sink that takes no weight, except in a row of padding that sees no token


class LayerPages(NamedTuple):
    """One layer's keys and values, of shape [pages, heads, page size, head size]."""

    keys: Tensor
    values: Tensor

    def write(self, pages: Tensor, offsets: Tensor, keys: Tensor, values: Tensor) -> None:
        """`keys` and `values` are of shape [tokens, heads, head size]."""
        # With a slice between two indices, CUDA's deterministic kernel would copy the whole pool.
        at = pages[:, None], torch.arange(keys.shape[1], device=pages.device), offsets[:, None]
        self.keys[at] = keys.to(self.keys.dtype)
        self.values[at] = values.to(self.values.dtype)


class PageTable(NamedTuple):
    """A `Layout` as tensors, for one step.

    Attributes:
        last: For each row, the place of this step's token.
        page: For each row, the page that takes that token.
        first: For each row, the place of its first token.
        replies: For each of the pool's first pages, the place of its first token, and then the one
            row that reads it. The number of rows stands for no row.
        prompts: The same for the pool's last pages, which have several readers.
    """

    last: Tensor
    page: Tensor
    first: Tensor
    replies: Tensor
    prompts: Tensor


class PageSizes(NamedTuple):
    """With the number of rows, all that the shapes of a `PageTable` depend on."""

    reply_pages: int
    prompt_pages: int
    readers: int

    @classmethod
    def of(cls, layout: Layout) -> "PageSizes":
        readers = layout.readers
        return cls(
            1 + max(max(line.reply) for line in layout.lines),
            layout.pool_pages - min(map(min, readers)),
            max(map(len, readers.values())),
        )

    def padded(self, layout: Layout, current: "PageSizes | None") -> "PageSizes":
        """Each new size costs a CUDA graph, and each spare page is read. So spare up to a third."""
        if current is not None:
            fits = all(need <= size for need, size in zip(self, current, strict=True))
            if fits and 3 * self.reply_pages >= 2 * current.reply_pages:
                return current
        replies, prompts = (min(math.ceil(1.25 * n), layout.pool_pages) for n in self[:2])
        return PageSizes(replies, prompts, self.readers)

    def tables(self, layout: Layout) -> list[PageTable]:
        """One table for each step."""
        lines, size, nobody = layout.lines, layout.page_size, len(layout.lines)
        replies = [[0, nobody]] * self.reply_pages
        for row, line in enumerate(lines):
            for column, page in enumerate(line.reply, len(line.prompt)):
                replies[page] = [column * size, row]
        prompts = [filled([0], 1 + self.readers, nobody)] * self.prompt_pages
        for pages, rows in layout.readers.items():
            for column, page in enumerate(pages):
                entry = filled([column * size, *rows], 1 + self.readers, nobody)
                prompts[page - layout.pool_pages] = entry
        written = [
            [(last, line.reply[last // size - len(line.prompt)]) for last in line.last]
            for line in lines
        ]
        fixed = [*map(layout.tensor, ([line.first for line in lines], replies, prompts))]
        by_step = layout.tensor(written).permute(1, 2, 0)
        return [PageTable(last, page, *fixed) for last, page in by_step]

    @staticmethod
    def attention(layers: Sequence[LayerPages], *table: Tensor) -> "PagedAttention":
        return PagedAttention(layers, PageTable(*table))


class _Reads(NamedTuple):
    """What a kind of layer reads in a step. An entry is one page, query head and reader.

    Attributes:
        spans: The replies' and the prompts' part of a pool of shape [pages x key heads, ...].
        counts: The entries of each span.
        sums: Where each entry's result is summed: its row times the heads, plus its head.
        queries: The same as `sums`, but with a real row where that has none.
        mask: For each entry, minus infinity at the tokens that it does not see, and else zero.
        slots: Where each row's and key head's new token goes, in a pool of single tokens.
    """

    spans: list[slice]
    counts: list[int]
    sums: Tensor
    queries: Tensor
    mask: Tensor
    slots: Tensor

    def multiply(self, entries: Tensor, pool: Tensor) -> Tensor:
        """Each entry's vector times its page's matrix."""
        products = []
        for part, span in zip(entries.split_with_sizes(self.counts), self.spans, strict=True):
            pages = pool[span]
            products.append(_product(part.view(pages.shape[0], -1, part.shape[1]), pages))
        return torch.cat([each.flatten(0, 1) for each in products])


class PagedAttention:
    """The `cohort_attention` of one decode step."""

    def __init__(self, layers: Sequence[LayerPages], table: PageTable) -> None:
        self._layers, self._table = iter(layers), table
        self._reads: dict[tuple[int, int, int | None], _Reads] = {}

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        keys, values = (pool.flatten(0, 1) for pool in next(self._layers))
        (rows, heads), dtype = query.shape[:2], keys.dtype
        kind = heads, key.shape[1], options.window
        if kind not in self._reads:
            self._reads[kind] = self._make_reads(*kind, keys.shape[1])
        reads = self._reads[kind]
        for pool, new in ((keys, key), (values, value)):
            pool.flatten(0, 1).index_copy_(0, reads.slots, new.flatten(0, 2).to(dtype))

        queries = query.flatten(0, 2).to(dtype).index_select(0, reads.queries)
        scores = options.scores(reads.multiply(queries, keys.mT)).add_(reads.mask)
        # An extra row takes the pages that no row reads.
        if options.sinks is None:
            sinks = scores.new_full(((rows + 1) * heads,), _NO_SCORE)
        else:
            sinks = options.sinks.float().repeat(rows + 1)
        tops = sinks.scatter_reduce(0, reads.sums, scores.amax(1), "amax")
        weights = scores.sub_(tops.index_select(0, reads.sums)[:, None]).exp_()
        totals = sinks.sub_(tops).exp_().scatter_add_(0, reads.sums, weights.sum(1))
        parts = reads.multiply(weights.to(dtype), values)
        outputs = parts.new_zeros(totals.shape[0], parts.shape[1]).index_add_(0, reads.sums, parts)
        return outputs.div_(totals[:, None]).view(rows + 1, 1, heads, -1)[:rows].to(dtype)

    def _make_reads(self, heads: int, key_heads: int, window: int | None, page_size: int) -> _Reads:
        table, device = self._table, self._table.last.device
        first, rows = table.first, len(table.first)
        if window is not None:
            first = torch.maximum(first, table.last - window + 1)
        head = torch.arange(heads, device=device).view(key_heads, 1, -1)
        by_span = []
        for pages in (table.replies, table.prompts):
            # The dimensions are pages, key heads, readers, and a key head's query heads.
            entries = torch.broadcast_tensors(
                pages[:, :1, None, None], pages[:, None, 1:, None], head
            )
            by_span.append(torch.stack(entries).flatten(1))
        start, reader, query_head = torch.cat(by_span, 1)
        real = reader.clamp(max=rows - 1)
        places = start[:, None] + torch.arange(page_size, device=device)
        hidden = (places < first[real, None]) | (places > table.last[real, None])
        written = table.page[:, None] * key_heads + torch.arange(key_heads, device=device)
        return _Reads(
            [slice(len(table.replies) * key_heads), slice(-len(table.prompts) * key_heads, None)],
            [entries.shape[1] for entries in by_span],
            reader * heads + query_head,
            real * heads + query_head,
            torch.where(hidden, -torch.inf, 0.0),
            (written * page_size + table.last[:, None] % page_size).flatten(),
        )


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Always in fp32: Qwen2's products are so large that 16 bits would lose their differences."""
    if right.dtype == torch.float32:
        return torch.bmm(left, right)
    with torch.autocast(right.device.type, enabled=False):
        if _multiplies_into_fp32(right):
            return torch.bmm(left, right, out_dtype=torch.float32)
        return torch.bmm(left.float(), right.float())


def _multiplies_into_fp32(tensor: Tensor) -> bool:
    """cuBLAS does so from fp16 on any GPU, and from bf16 on sm80 and later."""
    if not tensor.is_cuda:
        return False
    return tensor.dtype == torch.float16 or torch.cuda.get_device_capability(tensor.device)[0] >= 8
