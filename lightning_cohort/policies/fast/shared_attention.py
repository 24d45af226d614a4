"""An attention implementation for transformers that hands each layer's work to the caller.

A forward pass is given a function as `cohort_attention`, and every attention layer calls it. So the
packed rows of training and the paged cache of sampling need to know no architecture.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AttentionInterface, AttentionMaskInterface

IMPLEMENTATION = "lightning_cohort"


class AttentionOptions(NamedTuple):
    """How one layer attends.

    Attributes:
        softcap: The limit on attention scores, as in Gemma 2.
        sinks: For each head, a score in the softmax that belongs to no token, as in gpt-oss.
    """

    layer: torch.nn.Module
    scale: float
    window: int | None
    softcap: float | None
    sinks: Tensor | None

    @property
    def has_fused_kernel(self) -> bool:
        return self.softcap is None and self.sinks is None

    def scores(self, products: Tensor) -> Tensor:
        if self.softcap is None:
            return products * self.scale
        return (products * (self.scale / self.softcap)).tanh() * self.softcap

    def weights(self, products: Tensor, hidden: Tensor) -> Tensor:
        """The softmax, from query-key products of shape [batch, heads, queries, keys]."""
        scores = self.scores(products).masked_fill_(hidden, -torch.inf).float()
        if self.sinks is None:
            return scores.softmax(-1)
        sinks = self.sinks.view(1, -1, 1, 1).expand(*scores.shape[:-1], 1)
        return torch.cat([scores, sinks], -1).softmax(-1)[..., :-1]


# From queries, keys and values as [batch, heads, tokens, size] to [batch, tokens, heads, size]
Attention = Callable[[Tensor, Tensor, Tensor, AttentionOptions], Tensor]


def sdpa_backends() -> AbstractContextManager[Any]:
    """All but cuDNN, which recent GPUs prefer. It builds a plan for each new sequence length."""
    return sdpa_kernel(
        [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    )


class _Window(NamedTuple):
    """Passed to each layer in place of its attention mask. It holds only the window's size."""

    size: int | None


@torch.compiler.disable  # Each layer has its own pages, and each pass its own blocks.
def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: _Window,
    *,
    cohort_attention: Attention,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    position_bias: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    if position_bias is not None:
        raise NotImplementedError("position biases")
    scale = scaling or query.shape[-1] ** -0.5
    options = AttentionOptions(module, scale, attention_mask.size, softcap, s_aux)
    return cohort_attention(query, key, value, options), None


def _mask(local_size: int | None = None, **_: Any) -> _Window:
    return _Window(local_size)


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, _mask)
