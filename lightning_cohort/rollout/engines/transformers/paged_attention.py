"""One token's attention for each row, over keys and values that lie in pages.

The pages are never copied. Each one is multiplied with the queries of the rows that read it: one
row for a reply's page, and the whole group for a prompt's. The small results are then gathered by
row. So a step reads each prompt's keys once, and only the scores are padded to the longest row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_cohort.policies.fast.shared_attention import AttentionOptions


class LayerPages(NamedTuple):
    """One layer's keys and values, of shape [pages, heads, page size, head size]."""

    keys: Tensor
    values: Tensor

    def write(self, pages: Tensor, offsets: Tensor, keys: Tensor, values: Tensor) -> None:
        """`keys` and `values` are of shape [tokens, heads, head size]."""
        self.keys[pages, :, offsets] = keys.to(self.keys.dtype)
        self.values[pages, :, offsets] = values.to(self.values.dtype)


class PageTable(NamedTuple):
    """Where each row's tokens lie, for one step.

    Think of a row's pages laid side by side, in columns: its prompt's, and then its reply's. A
    token's place is its index in that line. A prompt ends where a page does, so there is no gap.

    Attributes:
        page: For each row, the page that takes this step's token.
        first: For each row, the place of its first token.
        last: For each row, the place of this step's token.
        places: 0, 1, 2 and so on, for as many whole columns as any row has.
        reply_readers: For each of the pool's first pages, a list of the one row that reads it.
        prompt_readers: For each of the pool's last pages, the rows that read it. Both lists are
            filled up with the number of rows, which stands for no row.
        reply_columns: The column of each of those first pages, as `prompt_columns` is of the last.
    """

    page: Tensor
    first: Tensor
    last: Tensor
    places: Tensor
    reply_readers: Tensor
    reply_columns: Tensor
    prompt_readers: Tensor
    prompt_columns: Tensor


class _Span(NamedTuple):
    """A run of the pool's pages. For each page, head and reader, two indices into flat tensors."""

    pages: slice
    queries: Tensor
    cells: Tensor


class PagedAttention:
    """The `cohort_attention` of one decode step."""

    def __init__(self, layers: Sequence[LayerPages], table: PageTable, page_size: int) -> None:
        self._layers, self._table, self._page_size = layers, table, page_size
        self._layer = 0
        self._offsets = table.last % page_size
        self._columns = len(table.places) // page_size
        self._spans: dict[tuple[int, int], list[_Span]] = {}
        self._masks: dict[int | None, Tensor] = {}

    def __call__(
        self, query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
    ) -> Tensor:
        layer = self._layers[self._layer]
        self._layer += 1
        layer.write(self._table.page, self._offsets, key[:, :, 0], value[:, :, 0])
        (rows, heads), (keys, values) = query.shape[:2], layer
        spans = self._spans_for(key.shape[1], heads)
        queries = query.reshape(rows * heads, -1).to(keys.dtype)
        # A cell is one head of one row in one column. An extra row takes what no row reads.
        cells = (rows + 1) * heads * self._columns
        products = queries.new_zeros(cells, self._page_size, dtype=torch.float32)
        for span in spans:
            found = _products(_by_page(queries, span.queries), keys[span.pages].flatten(0, 1))
            products.index_copy_(0, span.cells.flatten(), found.flatten(0, 1))
        products = products.view(rows + 1, heads, 1, -1)
        weights = options.weights(products, self._mask(options.window))
        weights = weights.to(values.dtype).reshape(cells, -1)
        outputs = values.new_zeros(cells, values.shape[-1])
        for span in spans:
            found = torch.bmm(_by_page(weights, span.cells), values[span.pages].flatten(0, 1))
            outputs.index_copy_(0, span.cells.flatten(), found.flatten(0, 1))
        outputs = outputs.view(rows + 1, 1, heads, self._columns, -1)
        return outputs[:rows].sum(3, dtype=values.dtype)

    def _spans_for(self, key_heads: int, heads: int) -> list[_Span]:
        if (key_heads, heads) not in self._spans:
            table, spans = self._table, []
            head = torch.arange(heads, device=table.last.device).view(key_heads, 1, -1)
            replies = slice(len(table.reply_readers))
            prompts = slice(-len(table.prompt_readers), None)
            for pages, readers, columns in (
                (replies, table.reply_readers, table.reply_columns),
                (prompts, table.prompt_readers, table.prompt_columns),
            ):
                queries = (readers[:, None, :, None] * heads + head).flatten(2)
                cells = queries * self._columns + columns[:, None, None]
                queries = queries.clamp(max=len(table.last) * heads - 1)
                spans.append(_Span(pages, queries.flatten(0, 1), cells.flatten(0, 1)))
            self._spans[key_heads, heads] = spans
        return self._spans[key_heads, heads]

    def _mask(self, window: int | None) -> Tensor:
        if window not in self._masks:
            first, last, places = self._table.first, self._table.last, self._table.places
            if window is not None:
                first = torch.maximum(first, last - window + 1)
            hidden = (places < first[:, None]) | (places > last[:, None])
            self._masks[window] = torch.cat([hidden, hidden[:1]])[:, None, None]
        return self._masks[window]


def _by_page(flat: Tensor, indices: Tensor) -> Tensor:
    return flat.index_select(0, indices.flatten()).view(*indices.shape, -1)


def _products(queries: Tensor, keys: Tensor) -> Tensor:
    """Always in fp32: Qwen2's products are so large that 16 bits would lose their differences."""
    if keys.dtype == torch.float32:
        return torch.bmm(queries, keys.mT)
    with torch.autocast(keys.device.type, enabled=False):
        if keys.is_cuda:
            return torch.bmm(queries, keys.mT, out_dtype=torch.float32)
        return torch.bmm(queries.float(), keys.float().mT)
