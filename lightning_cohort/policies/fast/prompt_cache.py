"""A prompt that is computed once, for a group whose replies need several forward passes.

The prompt's pass keeps each layer's keys and values, with their graph. The replies' passes attend
to detached copies, whose gradients add up and then go back through the prompt in one backward pass.
"""

import torch
from torch import Tensor

from lightning_cohort.policies.fast.shared_attention import Attention, AttentionOptions


class PromptCache:
    """Keys and values of all but the prompt's last token, which each pass feeds again."""

    def __init__(self, prompt: tuple[int, ...]) -> None:
        self.length = len(prompt) - 1
        self._layers: dict[torch.nn.Module, list[tuple[Tensor, Tensor]]] = {}

    def record(
        self,
        attend: Attention,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        options: AttentionOptions,
    ) -> Tensor:
        if options.layer not in self._layers:  # Gradient checkpointing calls a layer again.
            kept = [states[:, :, : self.length] for states in (key, value)]
            # The copies are in fp32, because many passes' gradients are summed in them.
            self._layers[options.layer] = [
                (states, states.detach().float().requires_grad_(states.requires_grad))
                for states in kept
            ]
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
        pairs = [pair for layer in self._layers.values() for pair in layer]
        grads = [(kept, copy.grad.to(kept)) for kept, copy in pairs if copy.grad is not None]
        if grads:
            torch.autograd.backward([kept for kept, _ in grads], [grad for _, grad in grads])
