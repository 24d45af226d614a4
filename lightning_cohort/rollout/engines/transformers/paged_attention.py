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

_NO_SCORE = -1e30  # Finite, so that a row with no visible token gives zeros and not NaN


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


class _Span(NamedTuple):
    """A run of the pool's pages. Its tensors are of shape [pages x key heads, queries, ...].

    Attributes:
        sums: Where each query's result is summed: its row times the heads, plus its head.
        queries: `sums` as a flat index, with the row that stands for no row replaced by a real one.
        mask: Minus infinity at the tokens that a query does not see, and zero elsewhere.
    """

    pages: slice
    sums: Tensor
    queries: Tensor
    mask: Tensor


class PagedAttention:
    """The `cohort_attention` of one decode step."""

    def __init__(self, layers: Sequence[LayerPages], table: PageTable) -> None:
        self._layers, self._table = iter(layers), table
        self._spans: dict[tuple[int, int, int | None], list[_Span]] = {}

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        keys, values = layer = next(self._layers)
        (rows, heads), table, page_size = query.shape[:2], self._table, keys.shape[2]
        layer.write(table.page, table.last % page_size, key[:, :, 0], value[:, :, 0])
        kind = heads, key.shape[1], options.window
        if kind not in self._spans:
            self._spans[kind] = self._make_spans(*kind, page_size)
        spans, queries = self._spans[kind], query.reshape(rows * heads, -1).to(keys.dtype)

        # An extra row takes what no row reads.
        tops = queries.new_full(((rows + 1) * heads,), _NO_SCORE, dtype=torch.float32)
        sinks = None if options.sinks is None else options.sinks.float().repeat(rows + 1)
        scores = []
        for span in spans:
            asking = queries.index_select(0, span.queries).unflatten(0, span.mask.shape[:2])
            products = _products(asking, keys[span.pages].flatten(0, 1))
            scores.append(options.scores(products).add_(span.mask))
            tops.scatter_reduce_(0, span.sums, scores[-1].amax(-1).flatten(), "amax")
        if sinks is None:
            totals = torch.full_like(tops, torch.finfo(tops.dtype).tiny)
        else:
            tops = torch.maximum(tops, sinks)
            totals = (sinks - tops).exp()
        outputs = tops.new_zeros(len(tops), values.shape[-1])
        for span, found in zip(spans, scores, strict=True):
            weights = found.sub_(tops.index_select(0, span.sums).view(len(found), -1, 1)).exp_()
            totals.scatter_add_(0, span.sums, weights.sum(-1).flatten())
            parts = _products(weights.to(values.dtype), values[span.pages].flatten(0, 1).mT)
            outputs.index_add_(0, span.sums, parts.flatten(0, 1))
        return outputs.div_(totals[:, None]).view(rows + 1, 1, heads, -1)[:rows].to(values.dtype)

    def _make_spans(
        self, heads: int, key_heads: int, window: int | None, page_size: int
    ) -> list[_Span]:
        table, device, spans = self._table, self._table.last.device, []
        first, rows = table.first, len(table.first)
        if window is not None:
            first = torch.maximum(first, table.last - window + 1)
        head = torch.arange(heads, device=device).view(key_heads, 1, -1)
        for pages, entries in (
            (slice(len(table.replies)), table.replies),
            (slice(-len(table.prompts), None), table.prompts),
        ):
            # The dimensions are pages, key heads, readers, a key head's query heads, and tokens.
            readers = entries[:, None, 1:, None]
            real = readers.clamp(max=rows - 1)
            places = entries[:, :1, None, None, None] + torch.arange(page_size, device=device)
            hidden = (places < first[real][..., None]) | (places > table.last[real][..., None])
            sums, queries = readers * heads + head, real * heads + head
            mask = torch.where(hidden, -torch.inf, 0.0).expand(*sums.shape, page_size)
            mask = mask.reshape(len(entries) * key_heads, -1, page_size)
            spans.append(_Span(pages, sums.flatten(), queries.flatten(), mask))
        return spans


def _products(left: Tensor, right: Tensor) -> Tensor:
    """Always in fp32: Qwen2's products are so large that 16 bits would lose their differences."""
    if right.dtype == torch.float32:
        return torch.bmm(left, right.mT)
    with torch.autocast(right.device.type, enabled=False):
        if _multiplies_into_fp32(right):
            return torch.bmm(left, right.mT, out_dtype=torch.float32)
        return torch.bmm(left.float(), right.float().mT)


def _multiplies_into_fp32(tensor: Tensor) -> bool:
    """cuBLAS does so from fp16 on any GPU, and from bf16 on sm80 and later."""
    if not tensor.is_cuda:
        return False
    return tensor.dtype == torch.float16 or torch.cuda.get_device_capability(tensor.device)[0] >= 8
