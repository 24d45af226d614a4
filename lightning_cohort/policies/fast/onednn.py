"""Products with frozen weights through oneDNN, on the CPUs where that is faster."""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_ONEDNN_FROM = 1 << 15  # For a layer with fewer weights, the call costs more than it saves.
_FEW_ROWS = 16  # The batch size for which oneDNN lays out a decode step's weights


def use_onednn(model: Any) -> None:
    """On AMD's CPUs, torch's oneDNN multiplies fp32 about twice as fast as its default, MKL."""
    if not (torch.backends.mkldnn.enabled and _prefers_onednn()):
        return
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight.numel() >= _ONEDNN_FROM:
            layer.forward = partial(_frozen_linear, layer)  # type: ignore[method-assign]
            if layer is not model.get_output_embeddings():  # Column order suits a few rows better.
                columns = layer.weight.data.view(layer.weight.shape[::-1])
                layer.weight.data = columns.copy_(layer.weight.data.clone().T).T


def uses_onednn(layer: torch.nn.Module) -> bool:
    return getattr(layer.forward, "func", None) is _frozen_linear


def for_few_rows(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor]:
    """A linear layer with no gradient, on a copy of `weight` in oneDNN's own layout."""
    weight = torch.ops.mkldnn._reorder_linear_weight(weight, _FEW_ROWS)
    return partial(_multiply, weight=weight, bias=bias)


@cache
def _prefers_onednn() -> bool:
    """Decided by the CPU's vendor and not by timing, so that runs repeat bit for bit."""
    about = Path("/proc/cpuinfo")
    is_amd = about.exists() and "AuthenticAMD" in about.read_text()
    return is_amd and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def _frozen_linear(layer: torch.nn.Linear, x: Tensor) -> Tensor:
    if x.requires_grad:
        return _FrozenLinear.apply(x, layer.weight, layer.bias)
    return _multiply(x, layer.weight, layer.bias)


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _multiply(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _multiply(grad, ctx.weight.T, None), None, None
