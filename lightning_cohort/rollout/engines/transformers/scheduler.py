"""Continuous batching: which replies have a row, and when they give it up.

Between runs of a few decode steps, finished replies leave and waiting ones take their rows. A reply
takes pages as it grows. If they run out, the shortest reply is evicted: it waits again, and its
tokens so far are then computed as its prompt.
"""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.fast.mixing import AdapterMix
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.transformers import prefill
from lightning_cohort.rollout.engines.transformers.cache import CacheShape, PagedCache, Prompt, Row
from lightning_cohort.rollout.engines.transformers.drawing import RowDraws, as_uniforms
from lightning_cohort.rollout.engines.transformers.reply import Pass, Reply, add_tokens
from lightning_cohort.rollout.engines.transformers.step import DecodeStep, Shortcuts
from lightning_cohort.rollout.limits import MemoryLimits

STEPS_PER_CHECK = 8
_SERVER_PAGE_SIZE, _MOST_PAGES = 64, 2**20
_STEPS_TO_MERGE = 16  # Merging an adapter repays its cost within this many steps.


class _Start(NamedTuple):
    """What a row takes from its prompt: the first token's logits, and any recurrent states."""

    logits: Tensor
    states: list[Tensor]


class Scheduler:
    """Samples replies, which are given grouped by the number of their adapter in `mix`.

    With no `sampling`, it is a server's: each reply has its own settings, more may be added at any
    time, and the cache takes the whole budget.
    """

    def __init__(
        self,
        base: Base,
        shape: CacheShape,
        mix: AdapterMix,
        replies: Sequence[Sequence[Reply]],
        sampling: Sampling | None,
        limits: MemoryLimits,
        shortcuts: Shortcuts,
    ) -> None:
        self._base, self._mix, self._checks = base, mix, 0
        self.last_pass = Pass([], is_prefill=False)
        self._waiting = deque[Row]()
        self.add(replies)
        sizes = shape, limits.decode_rows, limits.cache_bytes
        self._cache = _cache_for(self._waiting, *sizes) if sampling else _whole_cache(*sizes)
        self._step = DecodeStep(base, self._cache, shape.states, mix, sampling, shortcuts)
        self._starts: dict[Prompt, _Start] = {}  # Of a prompt whose rows did not all fit at once

    @property
    def max_tokens(self) -> int:
        """The longest prompt and reply that fit. Each of the two may leave a page partly empty."""
        return (self._cache.pages - 1) * self._cache.page_size

    def add(self, replies: Sequence[Sequence[Reply]]) -> None:
        groups: dict[object, list[Row]] = {}
        for adapter, own in enumerate(replies):
            for reply in own:
                group = groups.setdefault((adapter, reply.so_far), [])
                prompt = group[0].prompt if group else Prompt(adapter, reply.so_far)
                group.append(Row(reply, prompt))
        self._waiting += (row for group in groups.values() for row in group)

    def run(self) -> None:
        while self._waiting or self._cache.rows:
            if not self.start_waiting():
                self.decode(STEPS_PER_CHECK)

    def start_waiting(self, prompt_tokens: float = math.inf) -> bool:
        """Start the waiting replies that fit, until `prompt_tokens` are read. Whether any did."""
        if rows := self._admit(prompt_tokens):
            self.last_pass = Pass([row.reply for row in rows], is_prefill=True)
            self._start(rows)
            self._retire()
        return bool(rows)

    def decode(self, steps: int) -> None:
        cache = self._cache
        if not cache.rows:
            return
        self.last_pass = Pass([row.reply for row in cache.rows], is_prefill=False)
        remaining, self._checks = max(row.reply.remaining for row in cache.rows), self._checks + 1
        if self._checks > 1 and remaining > _STEPS_TO_MERGE and not self._base.sharded:
            self._mix.merge()
        steps = min(steps, remaining)
        self._grow(steps)
        if cache.rows:
            add_tokens([row.reply for row in cache.rows], self._step.run(steps))
        self._retire()

    def _retire(self) -> None:
        if done := [row for row in self._cache.rows if row.reply.is_done]:
            for row in done:
                self._cache.copy_out(row)
            self._keep([row for row in self._cache.rows if not row.reply.is_done])

    def drop_abandoned(self) -> None:
        """Forget the replies that were marked as done from outside, and free their pages."""
        if any(row.reply.is_done for row in (*self._waiting, *self._cache.rows)):
            self._waiting = deque(row for row in self._waiting if not row.reply.is_done)
            wanted = {row.prompt for row in self._waiting}
            self._starts = {k: v for k, v in self._starts.items() if k in wanted}
            self._keep([row for row in self._cache.rows if not row.reply.is_done])

    def _admit(self, prompt_tokens: float) -> list[Row]:
        """Take waiting rows while every reply has room to double, so that few are evicted."""
        cache, admitted, prompts = self._cache, list[Row](), set(self._starts)
        free = cache.free_pages - sum(self._headroom(row) for row in cache.rows)
        while self._waiting and len(cache.rows) + len(admitted) < cache.max_rows:
            row = self._waiting[0]
            free -= self._headroom(row)
            is_new = row.prompt not in prompts
            free -= cache.pages_for(row.prompt.length) if is_new else 0
            prompt_tokens -= row.prompt.length if is_new else 0
            if free < 0 or (is_new and admitted and prompt_tokens < 0):
                break
            prompts.add(row.prompt)
            admitted.append(self._waiting.popleft())
        return admitted

    def _headroom(self, row: Row) -> int:
        drawn, limit = len(row.reply.completion.ids), row.reply.job.max_new_tokens
        more = min(row.reply.remaining, max(drawn, limit // 4, 2 * STEPS_PER_CHECK))
        return max(0, self._cache.pages_for(row.length + more) - row.pages)

    def _start(self, rows: list[Row]) -> None:
        """Compute the new prompts, and draw each row's first token."""
        groups: dict[Prompt, list[Row]] = {}
        for row in rows:
            groups.setdefault(row.prompt, []).append(row)
        for prompt, (first, *_) in groups.items():
            if first.reply.kept is not None:  # The last token is always fed, for its logits.
                prompt.kept = first.reply.kept.prefix(first.reply.job.policy, prompt.ids[:-1])
        logits = []
        for prompt, start in self._prefill(list(groups)):
            self._cache.add_rows(groups[prompt], start.states)
            groups[prompt][0].reply.progress.read += prompt.length
            logits += [start.logits] * len(groups[prompt])
            if self._waiting and self._waiting[0].prompt is prompt:
                self._starts[prompt] = start
        replies = [row.reply for row in self._cache.rows[-len(rows) :]]
        uniforms = as_uniforms([reply.uniforms(1)[0] for reply in replies], self._cache.device)
        draw = RowDraws([reply.sampling for reply in replies], self._cache.device)
        add_tokens(replies, [draw(torch.stack(logits), uniforms)])

    def _prefill(self, prompts: list[Prompt]) -> Iterator[tuple[Prompt, _Start]]:
        if prompts[0] in self._starts:
            yield prompts[0], self._starts.pop(prompts.pop(0))
        for batch in _prefill_batches(prompts, self._base.source.architecture.is_hybrid):
            self._mix.assign(self._base.scorer.tensor([batch[0].adapter]))
            store, states = self._cache.add_prompts(batch), None
            if batch[0].kept:
                ids, kept = [p.ids for p in batch], [p.kept for p in batch]
                logits = prefill.prefill_after(self._base, ids, kept, store)
            else:
                logits, states = prefill.prefill(self._base, [p.tokens for p in batch], store)
            for prompt, row in zip(batch, logits, strict=True):
                given, drawn = prompt.tokens
                prompt.next_position = self._base.scorer.next_position(given) + len(drawn)
                yield prompt, _Start(row, states.tensors if states else [])

    def _grow(self, steps: int) -> None:
        """Give each row pages for `steps` more tokens, after evicting rows if there are too few."""
        cache = self._cache

        def wanted(row: Row) -> int:
            return cache.pages_for(row.length + min(steps, row.reply.remaining)) - row.pages

        while sum(map(wanted, cache.rows)) > cache.free_pages:
            shortest = min(reversed(cache.rows), key=lambda row: len(row.reply.completion.ids))
            reply = shortest.reply
            self._waiting.append(Row(reply, Prompt(shortest.prompt.adapter, reply.so_far)))
            self._keep([row for row in cache.rows if row is not shortest])
        for row in cache.rows:
            cache.grow(row, wanted(row))

    def _keep(self, rows: list[Row]) -> None:
        if not rows and not self._waiting:
            self._step.forget_sizes()
        self._cache.keep(set(rows), {row.prompt for row in rows} | self._starts.keys())


def _prefill_batches(prompts: list[Prompt], is_hybrid: bool) -> Iterator[list[Prompt]]:
    """Batch prompts by adapter, and by whether they have kept tokens.

    A hybrid's go alone, or its state would leak between them.
    """
    batch: list[Prompt] = []
    for prompt in prompts:
        is_full = sum(map(_prefill_cost, (*batch, prompt))) > prefill.PREFILL_TOKENS
        # `pack` would store once the prompt that two evicted replies have in common.
        goes_alone = is_hybrid or prompt.tokens.reply or (batch and batch[0].tokens.reply)
        is_alike = all(
            (p.adapter, bool(p.kept)) == (prompt.adapter, bool(prompt.kept)) for p in batch
        )
        if batch and (is_full or goes_alone or not is_alike):
            yield batch
            batch = []
        batch.append(prompt)
    if batch:
        yield batch


def _prefill_cost(prompt: Prompt) -> int:
    return prompt.length - prompt.kept_length + prompt.kept_length // prefill.KEPT_PER_FED


def _cache_for(rows: Sequence[Row], shape: CacheShape, max_rows: int, budget: int) -> PagedCache:
    """Allocate what the rows can fill, within `budget` bytes unless one row alone needs more."""
    longest = max(row.prompt.length + row.reply.remaining for row in rows)
    page_size = min(256, max(32, 1 << (longest // 16).bit_length()))
    count, affordable = _affordable(shape, min(len(rows), max_rows), budget, page_size)
    replies = sorted(math.ceil(row.reply.remaining / page_size) for row in rows)
    prompts = sorted(math.ceil(p.length / page_size) for p in {row.prompt for row in rows})
    needed = sum(replies[-count:]) + sum(prompts[-count - 1 :])
    # An evicted reply's tokens may take a page more, and another prompt may be waiting for rows.
    least = replies[-1] + 1 + sum(prompts[-2:])
    return PagedCache(shape, count, max(min(needed, affordable), least), page_size)


def _whole_cache(shape: CacheShape, max_rows: int, budget: int) -> PagedCache:
    rows, pages = _affordable(shape, max_rows, budget, _SERVER_PAGE_SIZE)
    # A model with no attention layer stores nothing in its pages, and would get billions.
    return PagedCache(shape, rows, max(1, min(pages, _MOST_PAGES)), _SERVER_PAGE_SIZE)


def _affordable(shape: CacheShape, rows: int, budget: int, page_size: int) -> tuple[int, int]:
    """How many of `rows`, and how many pages, fit in `budget` bytes."""
    if shape.row_bytes:  # Recurrent states may take half of the budget.
        rows = max(1, min(rows, budget // 2 // shape.row_bytes))
    return rows, (budget - rows * shape.row_bytes) // (page_size * shape.token_bytes)
