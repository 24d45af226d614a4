"""Causal attention of a reply to its prompt and to itself, with no mask."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention

from lightning_cohort.core.console import say


def causal_attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    """Causal attention in which the queries belong to the last positions of the keys."""
    context = key.shape[2] - query.shape[2]
    if context and has_lower_right_kernels(query.device, query.dtype):
        return _lower_right_attention(query, key, value, **options)
    query = pad(query, (0, 0, context, 0)) if context else query  # Blank queries for the context
    output = scaled_dot_product_attention(query, key, value, is_causal=True, **options)
    return output[:, :, context:]


def _lower_right_attention(query: Tensor, key: Tensor, value: Tensor, **options: Any) -> Tensor:
    bias = causal_lower_right(1, 1)  # The real sizes would allocate queries x keys floats.
    bias.seq_len_q, bias.seq_len_kv = query.shape[2], key.shape[2]
    return scaled_dot_product_attention(query, key, value, bias, **options)


@cache
def has_lower_right_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    """On other devices than CUDA's, torch would turn `causal_lower_right` into a dense mask."""
    if device.type != "cuda":
        return False
    if not (agrees := lower_right_agrees(device, dtype)):
        say("  causal_lower_right is wrong on this GPU, so long replies take a slower path.")
    return agrees


def lower_right_agrees(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether `causal_lower_right` gives the output and gradients of a masked softmax."""
    states = torch.randn(4, 1, 2, 200, 64, generator=torch.Generator().manual_seed(0)).to(dtype)
    hidden, found = torch.ones(130, 200, dtype=torch.bool).triu(71), []
    # The hooks keep this out of a checkpointed layer's record of saved tensors.
    unrecorded = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)
    with torch.enable_grad(), unrecorded, torch.autocast(device.type, enabled=False):
        for is_plain in (True, False):
            given = (states.float() if is_plain else states.to(device)).clone().requires_grad_()
            query, weights = given[0, :, :, 70:], given[3, :, :, 70:]
            key, value = given[1], given[2]
            if is_plain:
                output = (query @ key.mT / 8).masked_fill(hidden, -torch.inf).softmax(-1) @ value
            else:
                output = _lower_right_attention(query, key, value)
            # The weights' own gradient is the output.
            found.append(torch.autograd.grad((output * weights).sum(), given)[0].float().cpu())
    return bool((found[1] - found[0]).norm() < 0.03 * found[0].norm())
