"""Estimate a run's memory from model configs alone.

Each model is built on the meta device, where tensors have shapes and no contents.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from lightning_cohort.policies.policy import Policy

_BYTES_PER_WEIGHT = {"nf4": 0.5 + 1 / 64 + 1 / 4096, "int8": 1.0}  # nf4's blocks have scales.


@dataclass
class BaseSize:
    """The memory of one base and its policies, in bytes unless it is a count.

    Attributes:
        count: The number of the base's parameters.
        trained: The part of `adapters` that has gradients.
        layer: One token's saved activations in one layer.
        checkpoint: What gradient checkpointing saves in place of `layer`.
    """

    count: int
    weights: float
    adapters: int
    trained: int
    layer: float
    layers: int
    checkpoint: int
    vocabulary: int

    def activations(self, tokens: int, checkpointing: bool) -> float:
        kept = self.layers * self.layer
        if checkpointing:
            kept = self.layer + self.layers * self.checkpoint
        return tokens * (kept + self.layer)  # The backward pass holds about one layer's more.


def base_size(policies: Sequence[Policy], dtype: torch.dtype) -> BaseSize:
    source, quantization = policies[0].base_key
    model = source.architecture.model
    head, size = model.get_output_embeddings(), dtype.itemsize
    linear = _linear_layers(model, head)
    count = sum(parameter.numel() for parameter in model.parameters())
    weights = float(size * count)
    if quantization:
        weights -= (size - _BYTES_PER_WEIGHT[quantization]) * sum(i * o for i, o in linear.values())
    inner = _linear_layers(model.get_decoder(), head)
    adapters = trained = 0
    for policy in policies:
        targets = tuple(f".{name}" for name in policy.settings.lora.target_modules or ()) or ""
        own = 4 * policy.rank * sum(i + o for k, (i, o) in inner.items() if k.endswith(targets))
        has_reference = (policy.settings.adapter or policy.noise) and not policy.settings.frozen
        adapters += own * (2 if has_reference else 1)
        trained += 0 if policy.settings.frozen else own
    config = source.text_config
    layers, hidden = config.num_hidden_layers, config.hidden_size
    # A layer keeps about what its linear layers put out, the widest input twice more, two normed
    # states, each adapter's middle, and each norm's input, which is in fp32.
    outputs = sum(o + max(p.rank for p in policies) for _, o in inner.values()) / layers
    widest = max((i for i, _ in inner.values()), default=hidden)
    norms = sum("Norm" in type(m).__name__ for m in model.get_decoder().modules()) // layers
    layer = size * (outputs + 2 * widest + 2 * hidden) + 4 * norms * hidden
    return BaseSize(
        count, weights, adapters, trained, layer, layers, size * hidden, config.vocab_size
    )


def _linear_layers(model: Any, head: Any) -> dict[str, tuple[int, int]]:
    """Each linear layer's input and output size, by name."""
    return {
        f".{name}": (m.weight.shape[0], m.weight.shape[1])
        if isinstance(m, Conv1D)
        else (m.in_features, m.out_features)
        for name, m in model.named_modules()
        if isinstance(m, torch.nn.Linear | Conv1D) and m is not head
    }
