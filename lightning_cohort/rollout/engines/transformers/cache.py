"""The KV cache: a pool of pages, with replies' pages at its start and prompts' at its end.

Rows and pages are kept contiguous. When one is freed the last takes its place, so a step reads no
more of the pool than is in use. A hybrid's recurrent states are kept here too, one for each row.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.base_model import Base
from lightning_cohort.rollout.engines.transformers.kept import Chunk, Layers
from lightning_cohort.rollout.engines.transformers.paged_attention import LayerPages
from lightning_cohort.rollout.engines.transformers.prefill import prefill
from lightning_cohort.rollout.engines.transformers.reply import Reply

T = TypeVar("T")
PADDING_PAGE = 0  # Rows of padding write here.


@dataclass(eq=False)
class Prompt:
    """Tokens that a group's rows share. For an evicted reply, they include its own so far."""

    adapter: int
    tokens: Sample
    # Known once it is computed. An image may take fewer positions than tokens.
    next_position: int = 0
    kept: list[Chunk] = field(default_factory=list)  # Its first tokens, which are not fed again

    @property
    def length(self) -> int:
        return len(self.tokens.prompt) + len(self.tokens.reply)

    @property
    def ids(self) -> tuple[int, ...]:
        return self.tokens.prompt + self.tokens.reply

    @property
    def kept_length(self) -> int:
        return self.kept[-1].end if self.kept else 0


@dataclass(eq=False)
class Row:
    """A reply in the batch. Its pages hold its tokens after the prompt, all but the last drawn."""

    reply: Reply
    prompt: Prompt
    pages: int = 0

    @property
    def length(self) -> int:
        """The tokens in its own pages."""
        return len(self.reply.completion.ids) - len(self.prompt.tokens.reply) - 1


class CacheShape:
    """What a base's layers store, as one pass over a short prompt shows."""

    def __init__(self, base: Base) -> None:
        seen: list[tuple[Tensor, Tensor]] = []
        _, self.states = prefill(base, [Sample((1, 1), ())], lambda _, k, v: seen.append((k, v)))
        addresses = [(keys.data_ptr(), values.data_ptr()) for keys, values in seen]
        self.sources = [addresses.index(address) for address in addresses]
        """For each layer, the layer whose pages it uses. In Gemma 4 that may be an earlier one."""
        self.layers = {n: [part.shape[1:] for part in seen[n]] for n in self.sources}
        self.dtype, self.device = base.dtype, base.scorer.model.device
        sizes = [size.numel() for layer in self.layers.values() for size in layer]
        self.token_bytes = max(1, sum(sizes) * self.dtype.itemsize)
        self.row_bytes = sum(state.nbytes for state in self.states.tensors) if self.states else 0


class Page(NamedTuple):
    owner: Row | Prompt
    number: int  # Among its owner's pages


class PagedCache:
    def __init__(self, shape: CacheShape, rows: int, pages: int, page_size: int) -> None:
        self.max_rows, self.pages, self.page_size = rows, pages, page_size
        self.size = PADDING_PAGE + 1 + pages
        self.rows: list[Row] = []
        self.reply_pages: list[Page] = []  # From the page after the padding's on
        self.prompt_pages: list[Page] = []  # From the pool's last page backward
        self.device, self._shape = shape.device, shape
        self._pools = {
            number: LayerPages(*(self._zeros(heads, width) for heads, width in sizes))
            for number, sizes in shape.layers.items()
        }
        self.layers = [self._pools[source] for source in shape.sources]
        states = shape.states.tensors if shape.states else []
        self.states = [state.new_zeros(rows, *state.shape[1:]) for state in states]

    @property
    def free_pages(self) -> int:
        return self.pages - len(self.reply_pages) - len(self.prompt_pages)

    def pages_for(self, tokens: int) -> int:
        return math.ceil(tokens / self.page_size)

    def pages_by_owner(self) -> dict[Row | Prompt, tuple[int, ...]]:
        """The numbers in the pool of each row's and prompt's pages, in their tokens' order."""
        owned: dict[Row | Prompt, dict[int, int]] = defaultdict(dict)
        for index, page in enumerate(self.reply_pages):
            owned[page.owner][page.number] = PADDING_PAGE + 1 + index
        for index, page in enumerate(self.prompt_pages):
            owned[page.owner][page.number] = self.size - 1 - index
        return {owner: tuple(own[n] for n in range(len(own))) for owner, own in owned.items()}

    def add_prompts(self, prompts: Sequence[Prompt]) -> Callable[[int, Tensor, Tensor], None]:
        """Allocate the prompts' pages, and return the function that `prefill` fills them with.

        That function takes all the prompts' kept tokens first, and then all their other tokens.
        """
        kept: list[int] = []
        fed: list[int] = []
        for prompt in prompts:
            end = (self.size - len(self.prompt_pages)) * self.page_size
            slots = range(end - prompt.length, end)
            kept += slots[: prompt.kept_length]
            fed += slots[prompt.kept_length :]
            numbers = reversed(range(self.pages_for(prompt.length)))
            self.prompt_pages += [Page(prompt, number) for number in numbers]
        at = torch.tensor(kept + fed, device=self.device)
        pages, offsets = at // self.page_size, at % self.page_size
        return lambda layer, keys, values: self.layers[layer].write(pages, offsets, keys, values)

    def add_rows(self, rows: Sequence[Row], states: Sequence[Tensor]) -> None:
        """Each row starts from a copy of its prompt's recurrent `states`."""
        for kept, state in zip(self.states, states, strict=True):
            kept[len(self.rows) : len(self.rows) + len(rows)] = state
        self.rows += rows

    def grow(self, row: Row, pages: int) -> None:
        self.reply_pages += [Page(row, number) for number in range(row.pages, row.pages + pages)]
        row.pages += pages

    def keep(self, rows: Collection[Row], prompts: Collection[Prompt]) -> None:
        """Free all other rows and prompts."""
        self._move(self.states, _close_gaps(self.rows, rows.__contains__))
        replies = _close_gaps(self.reply_pages, lambda page: page.owner in rows)
        moves = {PADDING_PAGE + 1 + to: PADDING_PAGE + 1 + of for to, of in replies.items()}
        shared = _close_gaps(self.prompt_pages, lambda page: page.owner in prompts)
        moves |= {self.size - 1 - to: self.size - 1 - of for to, of in shared.items()}
        self._move([tensor for pool in self._pools.values() for tensor in pool], moves)

    def copy_out(self, row: Row) -> None:
        """Keep a finished row's keys and values for its next message, if it may have one."""
        reply = row.reply
        # At its token limit a row overwrites its last slot, and has no room for a message anyway.
        if reply.kept is None or not reply.remaining:
            return
        job, read = reply.job, partial(self._read, row)
        if not row.prompt.kept:  # The group's prompt gets a chunk of its own, which they all share.
            reply.kept.add(job.policy, job.prompt, self._shape.token_bytes, read)
        fed = (*job.prompt, *reply.completion.ids[:-1])
        reply.kept.add(job.policy, fed, self._shape.token_bytes, read)

    def _read(self, row: Row, start: int, end: int) -> Layers:
        """Copy the keys and values of a row's tokens, which are counted from its prompt's first."""
        owned = self.pages_by_owner()
        columns = torch.tensor(owned[row.prompt] + owned.get(row, ()))
        gap = len(owned[row.prompt]) * self.page_size - row.prompt.length
        places = torch.arange(start, end) + gap
        pages = columns[places // self.page_size].to(self.device)
        offsets = (places % self.page_size).to(self.device)
        copies = {
            number: (pool.keys[pages, :, offsets], pool.values[pages, :, offsets])
            for number, pool in self._pools.items()
        }
        return [copies[source] for source in self._shape.sources]

    def _move(self, tensors: Sequence[Tensor], moves: dict[int, int]) -> None:
        if moves and tensors:
            into, out_of = torch.tensor([[*moves], [*moves.values()]], device=self.device)
            for tensor in tensors:
                tensor.index_copy_(0, into, tensor.index_select(0, out_of))

    def _zeros(self, heads: int, width: int) -> Tensor:
        """A zeroed pool. Masked slots are multiplied by zero, so they must not hold NaN."""
        size, dtype = (self.size, heads, self.page_size, width), self._shape.dtype
        if self.device.type != "cpu":
            return torch.zeros(size, dtype=dtype, device=self.device)
        # Unlike torch's zeros, NumPy's take no memory until they are written to.
        raw = np.zeros(math.prod(size) * dtype.itemsize, np.uint8)
        return torch.from_numpy(raw).view(dtype).view(size)


def _close_gaps(items: list[T], is_kept: Callable[[T], bool]) -> dict[int, int]:
    """Drop items by moving the last ones into their places. Returns {new index: old index}."""
    kept = [place for place, item in enumerate(items) if is_kept(item)]
    gaps = sorted(set(range(len(kept))) - set(kept))
    moves = dict(zip(gaps, kept[len(kept) - len(gaps) :], strict=True))
    items[:] = [items[moves.get(place, place)] for place in range(len(kept))]
    return moves
