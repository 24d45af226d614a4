"""An attention implementation for transformers that hands each layer's work to the caller.

A forward pass is given a function as `cohort_attention`, and every attention layer calls it. So the
packed rows of training and the paged cache of sampling need to know no architecture.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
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

    layer: Any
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
    if cohort_attention is _through_operator:
        return _through_operator(query, key, value, options), None
    return _uncompiled(cohort_attention, query, key, value, options), None


@torch.compiler.disable  # Each pass has its own blocks, so a compiled layer breaks off here.
def _uncompiled(attend: Attention, *args: Any) -> Tensor:
    return attend(*args)


@contextmanager
def as_operator(attend: Attention) -> Iterator[Attention]:
    """`attend` as one operator with no gradient, so that a compiled layer stays in one piece."""
    token = _operators_attention.set(attend)
    try:
        yield _through_operator
    finally:
        _operators_attention.reset(token)


class Opaque:
    """Hides a pass's attention from torch.compile, which would compile anew for each kind."""

    def __init__(self, attend: Attention) -> None:
        self._attend = attend

    def __call__(self, *args: Any) -> Tensor:
        return self._attend(*args)

    @classmethod
    def of(cls, attend: Attention) -> Attention:
        return attend if attend is _through_operator else cls(attend)


def _through_operator(
    query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions
) -> Tensor:
    return torch.ops.lightning_cohort.attention(query, key, value, *options[1:])


def _operator(query: Tensor, key: Tensor, value: Tensor, *options: Any) -> Tensor:
    attend = _operators_attention.get()
    return attend(query, key, value, AttentionOptions(None, *options)).to(value.dtype)


def _operators_output(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    return value.new_empty(query.shape[0], query.shape[2], query.shape[1], value.shape[3])


_operators_attention: ContextVar[Attention] = ContextVar("attention")
_OPERATOR = "lightning_cohort::attention"
_OPTIONS = "float scale, int? window, float? softcap, Tensor? sinks"
torch.library.define(_OPERATOR, f"(Tensor query, Tensor key, Tensor value, {_OPTIONS}) -> Tensor")
torch.library.impl(_OPERATOR, "default", _operator)
torch.library.register_fake(_OPERATOR, _operators_output)


def _mask(local_size: int | None = None, **_: Any) -> _Window:
    return _Window(local_size)


AttentionInterface.register(IMPLEMENTATION, _attention)
AttentionMaskInterface.register(IMPLEMENTATION, _mask)
