"""The decode step: one token for every row, from tensors alone.

The step reads no tensor's value, and its shapes depend only on its inputs' shapes. So a GPU
can replay it as a CUDA graph, and Python need not wait for one step before it launches the next.
"""

import copy
from contextlib import ExitStack
from enum import Enum
from functools import partial
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.fast.mixing import AdapterMix
from lightning_cohort.policies.fast.shared_attention import as_operator
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.transformers.cache import (
    PADDING_PAGE,
    PagedCache,
    Prompt,
)
from lightning_cohort.rollout.engines.transformers.drawing import RowDraws, as_uniforms, draw
from lightning_cohort.rollout.engines.transformers.experts import StaticExperts, groups_on_device
from lightning_cohort.rollout.engines.transformers.fused_attention import ChunkSizes
from lightning_cohort.rollout.engines.transformers.graph import Replayed
from lightning_cohort.rollout.engines.transformers.layout import Layout, Line, power_of_two
from lightning_cohort.rollout.engines.transformers.paged_attention import PageSizes
from lightning_cohort.rollout.engines.transformers.prefill import state_inputs
from lightning_cohort.rollout.engines.transformers.states import RecurrentStates

_FEWEST_CAPTURED = 16  # Rows. A step of fewer is no faster, since reading the weights bounds it.


class Shortcut(Enum):
    """The fast paths of decoding, in the order in which they are tried. All need the first."""

    PAGED = "continuous batching"
    FUSED = "the fused attention kernel"
    GRAPHS = "CUDA graphs"
    COMPILED = "compiled layers"


Shortcuts = frozenset[Shortcut]


class DecodeStep:
    """With no `sampling` for all rows, each has its reply's. The draw is then outside the graph."""

    def __init__(
        self,
        base: Base,
        cache: PagedCache,
        states: RecurrentStates | None,
        mix: AdapterMix,
        sampling: Sampling | None,
        shortcuts: Shortcuts,
    ) -> None:
        self._base, self._cache, self._mix, self._sampling = base, cache, mix, sampling
        self._states = copy.deepcopy(states)
        self._state_inputs = state_inputs(base.scorer.model, self._states)
        is_captured = Shortcut.GRAPHS in shortcuts
        self._is_compiled = Shortcut.COMPILED in shortcuts
        # inference_mode is faster, but FSDP and bitsandbytes keep tensors that training needs.
        self._is_inference = not (is_captured or base.sharded or base.quantization)
        # Compiling syncs. The trial of graphs comes first, and has shown that the model does not.
        self._graph = Replayed(refuses_syncs=not self._is_compiled) if is_captured else None
        self._has_static_experts = (
            is_captured
            and base.source.architecture.has_fused_experts
            and not groups_on_device(cache.device, base.dtype)
        )
        self._kind: Any = ChunkSizes if Shortcut.FUSED in shortcuts else PageSizes
        self._sizes: Any = None
        self._rows = 0

    def forget_sizes(self) -> None:
        """The tables' sizes only grow, so one large request would slow all of a server's others."""
        self._sizes = None

    def run(self, steps: int) -> list[tuple[Tensor, Tensor]]:
        """Decode `steps` tokens for each row, whose pages must already be allocated."""
        cache, rows = self._cache, self._cache.rows
        self._rows = self._padded_rows()
        padding = self._rows - len(rows)
        layout = _layout(cache, steps, padding)
        needed = self._kind.of(layout)
        self._sizes = needed.padded(layout, self._sizes) if self._graph else needed
        if self._states is not None:
            self._states.tensors = [state[: self._rows] for state in cache.states]
        inputs = [
            (row.reply.completion.ids[-1], row.prompt.adapter, self._shift(row.prompt))
            for row in rows
        ]
        tokens, adapters, shift = layout.tensor(inputs + [(0, 0, 0)] * padding).T
        numbers = [row.reply.uniforms(steps) for row in rows] + [[0.0] * steps] * padding
        uniforms, drawn = as_uniforms(numbers, cache.device).T, []
        forward = partial(self._graph, self.forward) if self._graph else self.forward
        settings = [row.reply.sampling for row in rows]
        own = None if self._sampling else RowDraws(settings + settings[:1] * padding, cache.device)
        with ExitStack() as modes:
            if self._is_inference:
                modes.enter_context(torch.inference_mode())
            if self._is_compiled:
                modes.enter_context(self._base.compiled.running())
            for step, table in enumerate(self._sizes.tables(layout)):
                found: Any = forward(tokens, uniforms[step], adapters, shift, *table)
                drawn.append(own(found[0], uniforms[step]) if own else found)
                tokens = drawn[-1][0]
        self._mix.assign(adapters[:1])  # Other passes, such as FSDP's dummy ones, have other rows.
        return drawn

    def forward(
        self,
        tokens: Tensor,
        uniforms: Tensor,
        adapters: Tensor,
        shift: Tensor,
        last: Tensor,
        *table: Tensor,
    ) -> tuple[Tensor, ...]:
        """The tokens and their log-probs, or only the logits if the rows share no `sampling`."""
        self._mix.assign(adapters)
        attend = self._kind.attention(self._cache.layers, last, *table)
        with ExitStack() as modes:
            if self._has_static_experts:
                modes.enter_context(StaticExperts(len(tokens)))
            if self._is_compiled:
                attend = modes.enter_context(as_operator(attend))
            logits = self._base.scorer.model(
                input_ids=tokens[:, None],
                attention_mask=torch.ones_like(tokens[:, None]),
                position_ids=(last - shift)[:, None],
                cohort_attention=attend,
                **self._state_inputs,
            ).logits[:, -1]
        return draw(logits, uniforms, self._sampling) if self._sampling else (logits,)

    def _padded_rows(self) -> int:
        """Each new number of rows costs a CUDA graph. torch would compile anew for a single row."""
        needed, most = len(self._cache.rows), self._cache.max_rows
        if not self._graph:
            return min(max(needed, 2), most) if self._is_compiled else needed
        if self._rows // 4 < needed <= self._rows:
            return self._rows
        return min(max(power_of_two(needed), _FEWEST_CAPTURED), most)

    def _shift(self, prompt: Prompt) -> int:
        """The place of a reply's token in its line, minus its position."""
        return self._cache.pages_for(prompt.length) * self._cache.page_size - prompt.next_position


def _layout(cache: PagedCache, steps: int, padding: int) -> Layout:
    """A row that reaches its token limit stays at its last token."""
    pages, lines = cache.pages_by_owner(), []
    for row in cache.rows:
        begin, remaining = len(pages[row.prompt]) * cache.page_size, row.reply.remaining
        last = [begin + row.length + min(step, remaining - 1) for step in range(steps)]
        first, longest = begin - row.prompt.length, row.length + remaining
        lines.append(Line(pages[row.prompt], pages[row], first, last, longest))
    lines += [Line((), (PADDING_PAGE,), 0, [0] * steps, 1)] * padding
    return Layout(lines, cache.size, cache.page_size, cache.device)
