"""The states of a hybrid model's recurrent and convolutional layers, which have a fixed size."""

from typing import Any

from torch import Tensor
from transformers import DynamicCache


class RecurrentStates(DynamicCache):
    """A cache for the model that keeps only these states. It updates them in place."""

    def update(self, key_states: Tensor, value_states: Tensor, *_: Any, **__: Any) -> Any:
        """Pass the keys and values through: `cohort_attention` stores them."""
        return key_states, value_states

    @property
    def tensors(self) -> list[Tensor]:
        """All the layers' states, each with the batch as its first dimension."""
        return [holder[key] for holder, key in self._places()]

    @tensors.setter
    def tensors(self, tensors: list[Tensor]) -> None:
        for (holder, key), tensor in zip(self._places(), tensors, strict=True):
            holder[key] = tensor

    def _places(self) -> list[tuple[dict[int, Tensor], int]]:
        kinds = ("conv_states", "recurrent_states")
        holders = [getattr(layer, kind, {}) for layer in self.layers for kind in kinds]
        return [(holder, key) for holder in holders for key in holder if holder[key] is not None]
