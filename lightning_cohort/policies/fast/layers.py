"""Leaner forward passes for linear layers. PEFT still owns the adapters and their state."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer, ParamWrapper
from torch import Tensor
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

_ONEDNN_FROM = 1 << 15  # For a layer with fewer weights, the call costs more than it saves.
_FEW_ROWS = 16  # The batch size for which oneDNN lays out merged weights
MERGED_BYTES = 2 << 30  # The largest copy of a model's weights that is made for speed

_Factors = tuple[Tensor, Tensor, float]  # A, B and the scale


class FastLora:
    """base(x) + scale * B A x, without PEFT's checks, casts and copies on every call."""

    def __init__(self, layer: Any) -> None:
        self._layer, self._base, self._peft_forward = layer, layer.base_layer, layer.forward
        self._factors: _Factors | None = None
        self._is_absent = False  # The selected adapters leave this layer alone.
        self._merged: Callable[[Tensor], Tensor] | None = None
        self._mix: AdapterMix | None = None
        self._ranks: tuple[int, ...] = ()
        layer.forward = self

    @property
    def nbytes(self) -> int:
        return self._base.weight.nbytes

    def factors(self, adapter: str | None) -> _Factors | None:
        """None if the adapter leaves this layer alone, or is more than A and B, as DoRA is."""
        layer = self._layer
        if adapter not in layer.lora_A or adapter in layer.lora_variant:
            return None
        down, up = layer.lora_A[adapter], layer.lora_B[adapter]
        return (down.weight, up.weight, layer.scaling[adapter]) if up.bias is None else None

    def select(self, adapter: str | None) -> None:
        """Activate an adapter. One with more than A and B, such as DoRA, runs through PEFT."""
        self._factors, self._mix, self._merged = self.factors(adapter), None, None
        self._is_absent = adapter not in self._layer.lora_A

    def select_mix(
        self, mix: "AdapterMix", adapters: Sequence[str], dtype: torch.dtype
    ) -> tuple[int, ...]:
        """Join the adapters' factors along the rank, and return each one's rank here."""
        found = [self.factors(adapter) for adapter in adapters]
        self._ranks = tuple(len(factors[0]) if factors else 0 for factors in found)
        if present := [factors for factors in found if factors]:
            down = torch.cat([down for down, _, _ in present]).to(dtype)
            up = torch.cat([up * scale for _, up, scale in present], 1).to(dtype)
            self._factors, self._mix = (down, up, 1.0), mix if len(adapters) > 1 else None
            self._is_absent = False
        return self._ranks

    def merge(self) -> None:
        """Until the next `select`, multiply by one copy of the weights with the adapter added."""
        if self._factors is not None and type(self._base) is torch.nn.Linear:
            (down, up, scale), bias = self._factors, self._base.bias
            weight = torch.addmm(self._base.weight, up, down, alpha=scale)
            if "forward" in vars(self._base):  # `use_onednn` chose it.
                weight = torch.ops.mkldnn._reorder_linear_weight(weight, _FEW_ROWS)
                self._merged = partial(_multiply, weight=weight, bias=bias)
            else:
                self._merged = partial(linear, weight=weight, bias=bias)

    def __call__(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self._merged is not None:
            return self._merged(x)
        if self._is_absent:
            return self._base(x, *args, **kwargs)
        if self._factors is None or args or kwargs:
            return self._peft_forward(x, *args, **kwargs)
        down, up, scale = self._factors
        rows = x.reshape(-1, x.shape[-1])
        result, low = self._base(rows), linear(rows, down)
        if self._mix is not None:
            low = low.masked_fill_(self._mix.others[self._ranks], 0)
        # bitsandbytes may give a view, which cannot be changed in place.
        add = torch.Tensor.addmm_ if type(self._base) is torch.nn.Linear else torch.addmm
        result = add(result, low.to(result.dtype), up.T.to(result.dtype), alpha=scale)
        return result.view(*x.shape[:-1], -1)

    @staticmethod
    def of(model: torch.nn.Module) -> list["FastLora"]:
        """Adapters of fused experts or convolutions keep PEFT's own forward pass."""
        layers: list[Any] = [
            m
            for m in model.modules()
            if isinstance(m, LoraLayer)
            and not isinstance(m, ParamWrapper)
            and isinstance(m.base_layer, torch.nn.Linear | Conv1D)
        ]
        return [m.forward if isinstance(m.forward, FastLora) else FastLora(m) for m in layers]


class AdapterMix:
    """Several adapters in one batch, with the same kernels whichever row has which.

    Each layer holds them as one adapter of their summed rank, already in the compute dtype. A row's
    A x is zeroed outside its own adapter's part of that rank.
    """

    def __init__(
        self,
        layers: Sequence[FastLora],
        adapters: Sequence[str],
        dtype: torch.dtype,
        device: torch.device,
    ) -> None:
        self._layers = layers
        is_one_in_fp32 = len(adapters) == 1 and dtype == torch.float32 and device.type == "cpu"
        self._can_merge = is_one_in_fp32 and sum(each.nbytes for each in layers) <= MERGED_BYTES
        # Ranks may differ by layer. Map each tuple of ranks to its columns' adapters.
        self._owners = {
            ranks: torch.repeat_interleave(torch.tensor(ranks)).to(device)
            for ranks in {layer.select_mix(self, adapters, dtype) for layer in layers}
        }
        self.assign(torch.zeros(1, dtype=torch.long, device=device))

    def merge(self) -> None:
        """Merge a single fp32 adapter into the weights, saving a tenth of a CPU's decode step."""
        if self._can_merge:
            for layer in self._layers:
                layer.merge()
        self._can_merge = False

    def assign(self, adapters: Tensor) -> None:
        """Give the number of each row's adapter, or one number for all rows."""
        self.others = {ranks: adapters[:, None] != owners for ranks, owners in self._owners.items()}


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
