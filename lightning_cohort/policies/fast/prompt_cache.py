"""A prompt that is computed once, for a group whose replies take forward passes of their own.

The prompt's pass keeps each layer's keys and values, or a hybrid layer's states, with their graph.
The replies' passes read detached copies, whose gradients add up and then go back through the prompt
in one backward pass.
"""

import weakref
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_cohort.policies.fast.shared_attention import Attention, AttentionOptions


class Kept(NamedTuple):
    """A tensor of the prompt's pass, and the copy that the replies read."""

    original: Tensor
    copy: Tensor

    @classmethod
    def of(cls, tensor: Tensor) -> "Kept":
        """The copy is in fp32, because many passes' gradients are summed in it."""
        return cls(tensor, tensor.detach().float().requires_grad_(tensor.requires_grad))

    def for_rows(self, rows: int) -> Tensor:
        return self.copy.to(self.original).expand(rows, *self.copy.shape[1:])


class PromptCache:
    """Keys, values and states of all but the prompt's last token, which each pass feeds again."""

    def __init__(self, prompt: tuple[int, ...]) -> None:
        self.length = len(prompt) - 1
        self._layers: dict[torch.nn.Module, list[Kept]] = {}
        # A hybrid's states, by the number of the layer and of the state within it
        self.conv_states: dict[tuple[int, int], Kept] = {}
        self.recurrent_states: dict[tuple[int, int], Kept] = {}

    def recording(self, attend: Attention) -> Attention:
        """The attention of the prompt's pass.

        A checkpointed layer's graph holds its arguments, and this cache holds that graph. Python
        cannot collect such a cycle, so a strong reference would leak it if a pass failed.
        """
        return partial(PromptCache.record, weakref.proxy(self), attend)

    def record(
        self,
        attend: Attention,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        options: AttentionOptions,
    ) -> Tensor:
        if options.layer not in self._layers:  # Gradient checkpointing calls a layer again.
            self._layers[options.layer] = [Kept.of(x[:, :, : self.length]) for x in (key, value)]
        return attend(query, key, value, options)

    def read(
        self,
        attend: Attention,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        options: AttentionOptions,
    ) -> Tensor:
        (_, keys), (_, values) = self._layers[options.layer]
        key, value = torch.cat([keys.to(key), key], 2), torch.cat([values.to(value), value], 2)
        return attend(query, key, value, options)

    def backward(self) -> None:
        """Backpropagate through the prompt, after the backward passes of all the replies."""
        kept = [each for layer in self._layers.values() for each in layer]
        kept += [*self.conv_states.values(), *self.recurrent_states.values()]
        originals, gradients = _with_gradients(kept)
        if originals:
            torch.autograd.backward(originals, gradients)

    def states_pass_gradients(self, inputs: Tensor) -> bool:
        """Whether the replies' gradient reached every state, and each kind passes it to `inputs`.

        Keys and values carry so much of the gradient that rounding could hide a lost state's part.
        """
        for states in filter(None, (self.conv_states, self.recurrent_states)):
            originals, gradients = _with_gradients(states.values())
            if len(originals) < len(states):
                return False
            [found] = torch.autograd.grad(
                originals, inputs, gradients, retain_graph=True, materialize_grads=True
            )
            if not found.any():
                return False
        return True


def _with_gradients(kept: Iterable[Kept]) -> tuple[list[Tensor], list[Tensor]]:
    """The originals whose copies have a gradient, and those gradients."""
    pairs = [(original, copy.grad.to(original)) for original, copy in kept if copy.grad is not None]
    return [original for original, _ in pairs], [gradient for _, gradient in pairs]
