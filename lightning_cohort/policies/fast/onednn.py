"""Products with frozen weights through oneDNN, on the CPUs where that is faster."""

import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_ONEDNN_FROM = 1 << 15  # For a layer with fewer weights, the call costs more than it saves.
_FEW_ROWS = 16  # The batch size for which oneDNN lays out a decode step's weights
_SWAPPED_ROWS = 64


def use_onednn(model: Any) -> None:
    """On AMD's CPUs, torch's oneDNN multiplies fp32 about twice as fast as its default, MKL."""
    if not (torch.backends.mkldnn.enabled and _prefers_onednn()):
        return
    # oneDNN and torch each keep a kernel of about 0.5 MB for every shape, by default up to 1,024.
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "128")
    for layer in model.modules():
        if type(layer) is torch.nn.Linear and layer.weight.numel() >= _ONEDNN_FROM:
            layer.__class__ = OneDnnLinear


class OneDnnLinear(torch.nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return onednn_linear(x, self.weight, self.bias)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`weight` and `bias` are frozen."""
    return _FrozenLinear.apply(x, weight, bias) if x.requires_grad else _multiply(x, weight, bias)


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


def _multiply(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    if torch.compiler.is_compiling():
        return torch.ops.lightning_cohort.onednn_linear(x, weight, bias)
    return _onednn_linear(x, weight, bias)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    has_few_rows = 0 < x.numel() <= _SWAPPED_ROWS * x.shape[-1]
    if not has_few_rows or weight.is_mkldnn or not weight.is_contiguous():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    # oneDNN copies its second operand into its own layout, so that should be the small one.
    rows = x.reshape(-1, x.shape[-1]).contiguous()
    swapped = torch.ops.mkldnn._linear_pointwise(weight, rows, None, "none", [], "")
    result = x.new_empty(*x.shape[:-1], len(swapped))  # No view, since LoRA adds to it in place
    result.view(len(rows), -1).copy_(swapped.T)
    return result if bias is None else result.add_(bias)


# Inductor takes oneDNN's own operator only with a constant weight, which layers could not share.
_OPERATOR = "lightning_cohort::onednn_linear"
torch.library.define(_OPERATOR, "(Tensor x, Tensor weight, Tensor? bias) -> Tensor")
torch.library.impl(_OPERATOR, "default", _onednn_linear)
torch.library.register_fake(
    _OPERATOR, lambda x, weight, _: x.new_empty(*x.shape[:-1], weight.shape[0])
)


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return _multiply(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return _multiply(grad, ctx.weight.T, None), None, None
