"""Leaner forward passes for LoRA layers. PEFT still owns the adapters and their state.

Layers that share an input form a group, and the first of them to be called computes all their
outputs. So the group multiplies its input by all its A matrices in one product.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from peft.tuners.lora import LoraLayer, ParamWrapper
from torch import Tensor
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from lightning_cohort.policies.fast.onednn import OneDnnLinear

PLAIN_LAYERS = (torch.nn.Linear, OneDnnLinear)


class Factors(NamedTuple):
    down: Tensor  # A
    up: Tensor  # B
    scale: float


class FastLora:
    """Stands in for the forward pass of a PEFT layer, without its checks, casts and copies."""

    def __init__(self, layer: Any, group: "LoraGroup", place: int) -> None:
        self._layer, self.base, self._group, self._place = layer, layer.base_layer, group, place
        self._is_absent = False  # The selected adapter leaves this layer alone.
        if not hasattr(layer, "fast_lora"):
            layer.__class__ = _with_fast_forward(layer.__class__)
        layer.fast_lora = self

    def factors(self, adapter: str | None) -> Factors | None:
        """None if the adapter leaves this layer alone, or is more than A and B, as DoRA is."""
        layer = self._layer
        if adapter not in layer.lora_A or adapter in layer.lora_variant:
            return None
        down, up = layer.lora_A[adapter], layer.lora_B[adapter]
        return Factors(down.weight, up.weight, layer.scaling[adapter]) if up.bias is None else None

    def select(self, adapter: str | None) -> Factors | None:
        self._is_absent = adapter not in self._layer.lora_A
        return self.factors(adapter)

    def forward(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if self._group.covers[self._place] and not (args or kwargs):
            return self._group.output(self._place, x)
        if self._is_absent:
            return self.base(x, *args, **kwargs)
        return self._layer.peft_forward(x, *args, **kwargs)


@cache
def _with_fast_forward(peft_class: Any) -> type:
    """A subclass. With a `forward` of its own, each layer would be compiled separately."""

    def forward(layer: Any, *args: Any, **kwargs: Any) -> Tensor:
        return layer.fast_lora.forward(*args, **kwargs)

    methods = {"forward": forward, "peft_forward": peft_class.forward}
    return type(peft_class.__name__, (peft_class,), methods)


class LoraGroup:
    """LoRA layers that are called one after another on the same input.

    Attributes:
        covers: For each layer, whether the group computes it under the selected adapters.
    """

    def __init__(self, layers: Sequence[Any]) -> None:
        self.layers = [FastLora(layer, self, place) for place, layer in enumerate(layers)]
        self.select(None)

    def select(self, adapter: str | None) -> None:
        """Activate an adapter. One with more than A and B, such as DoRA, runs through PEFT."""
        self._factors = [layer.select(adapter) for layer in self.layers]
        self.covers = [factors is not None for factors in self._factors]
        self._joined: Callable[[Tensor], dict[int, Tensor]] | None = None
        self._input: Tensor | None = None
        self._outputs: dict[int, Tensor] = {}

    def run_as(self, joined: Callable[[Tensor], dict[int, Tensor]]) -> None:
        """Until the next `select`, take all the layers' outputs from `joined`."""
        self._joined, self.covers = joined, [True] * len(self.layers)

    def output(self, place: int, x: Tensor) -> Tensor:
        if self._input is not x or place not in self._outputs:
            rows = x.reshape(-1, x.shape[-1])
            self._outputs = self._adapted(rows) if self._joined is None else self._joined(rows)
        result = self._outputs.pop(place)
        self._input = x if self._outputs else None
        return result.view(*x.shape[:-1], -1)

    def _adapted(self, rows: Tensor) -> dict[int, Tensor]:
        """base(x) + scale * B A x for each layer that is covered, with gradients."""
        adapted = [(place, each) for place, each in enumerate(self._factors) if each is not None]
        downs = [factors.down for _, factors in adapted]
        if len(downs) == 1:
            lows: Sequence[Tensor] = [linear(rows, downs[0])]
        else:
            lows = linear(rows, torch.cat(downs)).split([len(down) for down in downs], 1)
        outputs = {}
        for (place, (_, up, scale)), low in zip(adapted, lows, strict=True):
            base = self.layers[place].base
            result = base(rows)
            low, up = low.to(result.dtype), up.T.to(result.dtype)
            # bitsandbytes may give a view, which cannot be changed in place.
            if type(base) in PLAIN_LAYERS:
                outputs[place] = result.addmm_(low, up, alpha=scale)
            else:
                outputs[place] = torch.addmm(result, low, up, alpha=scale)
        return outputs


def lora_groups(model: torch.nn.Module, shared: Sequence[Sequence[Any]]) -> list[LoraGroup]:
    """Take over the LoRA layers' forward passes. `shared` lists the bases that share an input.

    Adapters of fused experts or convolutions keep PEFT's own forward pass.
    """
    adapted = {
        module.base_layer: module
        for module in model.modules()
        if isinstance(module, LoraLayer)
        and not isinstance(module, ParamWrapper)
        and isinstance(module.base_layer, torch.nn.Linear | Conv1D)
    }
    runs = [[adapted.pop(base) for base in bases if base in adapted] for bases in shared]
    return [LoraGroup(run) for run in runs + [[layer] for layer in adapted.values()] if run]
