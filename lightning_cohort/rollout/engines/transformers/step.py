"""The decode step: one token for every row, from tensors alone.

The step reads no tensor's value, and its shapes depend only on its inputs' shapes. So a GPU
can replay it as a CUDA graph, and Python need not wait for one step before it launches the next.
"""

import copy
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor

from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.fast.layers import AdapterMix
from lightning_cohort.rollout.engines.base import Sampling
from lightning_cohort.rollout.engines.transformers.cache import PagedCache, Prompt
from lightning_cohort.rollout.engines.transformers.drawing import as_uniforms, draw
from lightning_cohort.rollout.engines.transformers.graph import Replayed
from lightning_cohort.rollout.engines.transformers.paged_attention import PagedAttention, PageTable
from lightning_cohort.rollout.engines.transformers.prefill import state_inputs
from lightning_cohort.rollout.engines.transformers.states import RecurrentStates
from lightning_cohort.rollout.engines.transformers.tables import Sizes, page_tables


class DecodeStep:
    def __init__(
        self,
        base: Base,
        cache: PagedCache,
        states: RecurrentStates | None,
        mix: AdapterMix,
        sampling: Sampling,
        is_captured: bool,
    ) -> None:
        self._scorer, self._cache, self._mix, self._sampling = base.scorer, cache, mix, sampling
        self._states = copy.deepcopy(states)
        self._state_inputs = state_inputs(base.scorer.model, self._states)
        # inference_mode is faster, but FSDP and bitsandbytes keep tensors that training needs.
        self._is_inference = not (is_captured or base.sharded or base.quantization)
        self._graph = Replayed() if is_captured else None
        self._sizes: Sizes | None = None

    def run(self, steps: int) -> list[tuple[Tensor, Tensor]]:
        """Decode `steps` tokens for each row, whose pages must already be allocated."""
        cache, tensor = self._cache, self._scorer.tensor
        needed = Sizes.of(cache)
        self._sizes = needed.padded(cache, self._sizes) if self._graph else needed
        rows, padding = cache.rows, self._sizes.rows - len(cache.rows)
        if self._states is not None:
            self._states.tensors = [state[: self._sizes.rows] for state in cache.states]
        inputs = [
            (row.reply.completion.ids[-1], row.prompt.adapter, self._shift(row.prompt))
            for row in rows
        ]
        tokens, adapters, shift = tensor(inputs + [(0, 0, 0)] * padding).T
        numbers = [row.reply.uniforms(steps) for row in rows] + [[0.0] * steps] * padding
        uniforms, drawn = as_uniforms(numbers, cache.device).T, []
        forward = partial(self._graph, self.forward) if self._graph else self.forward
        with torch.inference_mode() if self._is_inference else nullcontext():
            for step, table in enumerate(page_tables(cache, self._sizes, steps)):
                drawn.append(forward(tokens, uniforms[step], adapters, shift, *table))
                tokens = drawn[-1][0]
        self._mix.assign(adapters[:1])  # Other passes, such as FSDP's dummy ones, have other rows.
        return drawn

    def forward(
        self, tokens: Tensor, uniforms: Tensor, adapters: Tensor, shift: Tensor, *pages: Tensor
    ) -> tuple[Tensor, Tensor]:
        table = PageTable(*pages)
        self._mix.assign(adapters)
        logits = self._scorer.model(
            input_ids=tokens[:, None],
            attention_mask=torch.ones_like(tokens[:, None]),
            position_ids=(table.last - shift)[:, None],
            cohort_attention=PagedAttention(self._cache.layers, table, self._cache.page_size),
            **self._state_inputs,
        ).logits
        return draw(logits[:, -1], uniforms, self._sampling)

    def _shift(self, prompt: Prompt) -> int:
        """The place of a reply's token in the page table, minus its position."""
        return self._cache.pages_for(prompt.length) * self._cache.page_size - prompt.next_position
