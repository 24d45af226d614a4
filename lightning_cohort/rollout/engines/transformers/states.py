"""The states of a hybrid model's recurrent and convolutional layers, which have a fixed size."""

from torch import Tensor

from lightning_cohort.policies.fast.prompt_states import StatesOnly


class RecurrentStates(StatesOnly):
    """A cache for the model that keeps only these states. It updates them in place."""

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
