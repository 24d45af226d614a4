"""The cache's rows and pages as tensors, for the decode steps up to the next check."""

from collections import defaultdict
from typing import NamedTuple

import torch

from lightning_cohort.rollout.engines.transformers.cache import (
    PADDING_PAGE,
    Page,
    PagedCache,
    Prompt,
    Row,
)
from lightning_cohort.rollout.engines.transformers.paged_attention import PageTable


class Sizes(NamedTuple):
    """All that the shapes of a step depend on.

    Attributes:
        reply_pages: How many of the pool's first pages are read, as `prompt_pages` is of its last.
        readers: The most rows that read one prompt's pages.
        reply_columns: The most pages of one reply, as `prompt_columns` is of one prompt.
    """

    rows: int
    reply_pages: int
    prompt_pages: int
    readers: int
    reply_columns: int
    prompt_columns: int

    @classmethod
    def of(cls, cache: PagedCache) -> "Sizes":
        return cls(
            len(cache.rows),
            PADDING_PAGE + 1 + len(cache.reply_pages),
            len(cache.prompt_pages),
            max(map(len, _readers(cache).values())),
            max(row.pages for row in cache.rows),
            1 + max(page.number for page in cache.prompt_pages),
        )

    def padded(self, cache: PagedCache, current: "Sizes | None") -> "Sizes":
        """Round the sizes up, since each change of size costs a new CUDA graph."""
        if current is not None:
            fits = all(need <= size for need, size in zip(self, current, strict=True))
            if fits and 3 * self.reply_pages > current.reply_pages:
                return current
        rows, replies, prompts, *others = (1 << (size - 1).bit_length() for size in self)
        replies = 1 + (1 << (self.reply_pages - 2).bit_length())  # The padding's page is extra.
        pages = min(replies, cache.size), min(prompts, cache.size)
        return Sizes(min(rows, cache.max_rows), *pages, *others)


def page_tables(cache: PagedCache, sizes: Sizes, steps: int) -> list[PageTable]:
    """One table for each step. A row that reaches its token limit stays at its last token."""
    size, readers, nobody = cache.page_size, _readers(cache), [sizes.rows]
    start = {p.owner: 0 for p in cache.prompt_pages} | {
        row: cache.pages_for(row.prompt.length) for row in cache.rows
    }

    def span(pages: list[Page], length: int, width: int) -> list[list[int]]:
        """For each page, its column and then its readers."""
        found = [[start[o] + n, *(readers[o] + nobody * width)[:width]] for o, n in pages]
        return found + [[0, *nobody * width]] * (length - len(pages))

    replies = [[0, *nobody], *span(cache.reply_pages, sizes.reply_pages - 1, 1)]
    prompts = span(cache.prompt_pages, sizes.prompt_pages, sizes.readers)[::-1]
    pool_page = {page: n for n, page in enumerate(cache.reply_pages, PADDING_PAGE + 1)}
    lines = []
    for row in cache.rows:
        begin = start[row] * size
        tokens = [row.length + min(step, row.reply.remaining - 1) for step in range(steps)]
        first = begin - row.prompt.length
        lines.append([(pool_page[Page(row, at // size)], first, begin + at) for at in tokens])
    lines += [[(PADDING_PAGE, 0, 0)] * steps] * (sizes.rows - len(lines))

    by_step, reply, prompt = (
        torch.tensor(x, device=cache.device) for x in (lines, replies, prompts)
    )
    places = torch.arange((sizes.prompt_columns + sizes.reply_columns) * size, device=cache.device)
    spans = reply[:, 1:], reply[:, 0], prompt[:, 1:], prompt[:, 0]
    return [
        PageTable(page, first, last, places, *spans)
        for page, first, last in by_step.permute(1, 2, 0)
    ]


def _readers(cache: PagedCache) -> dict[Row | Prompt, list[int]]:
    readers: dict[Row | Prompt, list[int]] = defaultdict(list)
    for number, row in enumerate(cache.rows):
        readers[row].append(number)
        readers[row.prompt].append(number)
    return readers
