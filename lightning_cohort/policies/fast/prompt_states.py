"""Two caches for transformers, which carry a hybrid's states from a prompt to its replies.

transformers' own cache overwrites its states in place. Then a backward pass would find them
changed, and a layer that gradient checkpointing calls again would start from its own final state.
Neither of these caches changes what a layer reads.
"""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from transformers import DynamicCache

from lightning_cohort.policies.fast.prompt_cache import Kept, PromptCache


class StatesOnly(DynamicCache):
    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> Any:
        """Pass the keys and values through: `cohort_attention` handles them."""
        return key_states, value_states


class StateRecorder(StatesOnly):
    """Looks empty to every layer, and puts the layer's final states in a PromptCache."""

    def __init__(self, config: Any, cache: PromptCache) -> None:
        super().__init__(config=config)
        self._cache = weakref.proxy(cache)  # See `PromptCache.recording`.

    def update_conv_state(
        self, inputs: Tensor, layer_idx: int, state_idx: int = 0, *, conv_kernel_size: int
    ) -> Tensor:
        last = inputs[..., -conv_kernel_size:]
        state = pad(last, (conv_kernel_size - last.shape[-1], 0))
        self._cache.conv_states.setdefault((layer_idx, state_idx), Kept.of(state))
        return inputs

    def update_recurrent_state(self, state: Tensor, layer_idx: int, state_idx: int = 0) -> Tensor:
        self._cache.recurrent_states.setdefault((layer_idx, state_idx), Kept.of(state))
        return state


class StateReader(StatesOnly):
    """Starts each of `rows` rows from a PromptCache's states, and drops the rows' final states."""

    def __init__(self, config: Any, cache: PromptCache, rows: int) -> None:
        super().__init__(config=config)
        for (layer, index), kept in cache.conv_states.items():
            self.layers[layer].conv_states[index] = kept.for_rows(rows)
            self.layers[layer].has_previous_state[index] = True
        for (layer, index), kept in cache.recurrent_states.items():
            self.layers[layer].recurrent_states[index] = kept.for_rows(rows)

    def update_conv_state(
        self, inputs: Tensor, layer_idx: int, state_idx: int = 0, **_: Any
    ) -> Tensor:
        return torch.cat([self.layers[layer_idx].conv_states[state_idx], inputs], -1)

    def update_recurrent_state(self, state: Tensor, *_: Any, **__: Any) -> Tensor:
        return state
