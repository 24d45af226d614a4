"""Leaner forward passes for LoRA layers. PEFT still owns the adapters and their state.

Layers that share an input form a group, and the first of them to be called computes all their
outputs. So the group multiplies its input by all its A matrices in one product.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from peft.tuners.lora import LoraLayer, ParamWrapper
from torch import Tensor
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from lightning_cohort.policies.fast.onednn import OneDnnLinear, for_few_rows, onednn_linear
from lightning_cohort.policies.fast.shared_inputs import joined_bias, joined_weight

MERGED_BYTES = 2 << 30  # The largest copy of a model's weights that is made for speed
_PLAIN = (torch.nn.Linear, OneDnnLinear)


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
        self._joined: JoinedLayers | None = None
        self._input: Tensor | None = None
        self._outputs: dict[int, Tensor] = {}

    def select_mix(
        self, mix: "AdapterMix", adapters: Sequence[str], dtype: torch.dtype, is_sharded: bool
    ) -> "JoinedLayers | None":
        """Until the next `select`, run these adapters together, with no gradient."""
        found = [[layer.factors(adapter) for adapter in adapters] for layer in self.layers]
        self.covers = [any(own) for own in found]
        if any(self.covers):
            bases = [layer.base for layer in self.layers]
            self._joined = JoinedLayers(bases, found, mix, dtype, is_sharded)
            self.covers = [True] * len(self.layers)
        return self._joined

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
            if type(base) in _PLAIN:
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


class JoinedLayers:
    """A group's layers as one, for sampling: three products, whatever its layers and adapters.

    The A matrices are stacked, and the B matrices form the diagonal blocks of one matrix.

    Attributes:
        owners: For each row of the stacked A, the number of its adapter.
    """

    def __init__(
        self,
        bases: Sequence[Any],
        factors: Sequence[Sequence[Factors | None]],
        mix: "AdapterMix",
        dtype: torch.dtype,
        is_sharded: bool,
    ) -> None:
        self.bases, self._mix = bases, mix if len(factors[0]) > 1 else None
        self._sizes = [base.nf if isinstance(base, Conv1D) else base.out_features for base in bases]
        present = [[each for each in own if each] for own in factors]
        self.owners = tuple(
            number
            for own in factors
            for number, each in enumerate(own)
            if each
            for _ in range(len(each.down))
        )
        down = torch.cat([each.down for own in present for each in own])
        blocks = [
            torch.cat([down.new_zeros(size, 0), *(each.up * each.scale for each in own)], 1)
            for own, size in zip(present, self._sizes, strict=True)
        ]
        self._down, self._up = _fixed(down.to(dtype)), _fixed(torch.block_diag(*blocks).to(dtype))
        self._merged: Callable[[Tensor], Tensor] | None = None
        self._frozen: Callable[[Tensor], Tensor] | None = None
        self._is_plain = all(type(base) in _PLAIN for base in bases)
        self._uses_onednn = any(type(base) is OneDnnLinear for base in bases)
        if len(bases) > 1 and self._is_plain and not is_sharded:
            weight, bias = _fixed(joined_weight(bases)), joined_bias(bases)
            multiply = onednn_linear if self._uses_onednn else linear
            self._frozen = partial(multiply, weight=weight, bias=bias)

    def merge(self) -> None:
        """Multiply by one copy of the weights with the adapter added."""
        if self._is_plain:
            weight = torch.cat([base.weight for base in self.bases]).addmm_(self._up, self._down)
            bias = joined_bias(self.bases)
            if self._uses_onednn:
                self._merged = for_few_rows(weight, bias)
            else:
                self._merged = partial(linear, weight=_fixed(weight), bias=bias)

    def __call__(self, rows: Tensor) -> dict[int, Tensor]:
        if self._merged is None and torch.compiler.is_compiling():
            return self._summed_apart(rows)
        result = self._adapted(rows) if self._merged is None else self._merged(rows)
        if len(self._sizes) == 1:
            return {0: result}
        parts = result.split_with_sizes(self._sizes, 1)
        # A model may view a layer's output in any shape.
        return {place: part.contiguous() for place, part in enumerate(parts)}

    def _adapted(self, rows: Tensor) -> Tensor:
        if self._frozen is not None:
            result = self._frozen(rows)
        elif len(self.bases) == 1:
            result = self.bases[0](rows)
        else:
            result = torch.cat([base(rows) for base in self.bases], 1)
        return result.addmm_(self._low(rows).to(result.dtype), self._up.T.to(result.dtype))

    def _summed_apart(self, rows: Tensor) -> dict[int, Tensor]:
        """Inductor fuses a plain sum into the next kernel, whereas `addmm_` would cost a copy."""
        if self._frozen is None:
            frozen: Sequence[Tensor] = [base(rows) for base in self.bases]
        else:
            frozen = self._frozen(rows).split(self._sizes, 1)
        added = linear(self._low(rows), self._up).split(self._sizes, 1)
        return {place: part + added[place].to(part.dtype) for place, part in enumerate(frozen)}

    def _low(self, rows: Tensor) -> Tensor:
        low = linear(rows, self._down)
        return low if self._mix is None else low.masked_fill_(self._mix.others[self.owners], 0)


def _fixed(tensor: Tensor) -> Tensor:
    """torch.compile takes a Parameter's shape as fixed, and makes faster code for it."""
    return torch.nn.Parameter(tensor, requires_grad=False)


class AdapterMix:
    """Several adapters in one batch, with the same kernels whichever row has which.

    Each layer holds them as one adapter of their summed rank, already in the compute dtype. A row's
    A x is zeroed outside its own adapter's part of that rank.
    """

    def __init__(
        self,
        groups: Sequence[LoraGroup],
        adapters: Sequence[str],
        dtype: torch.dtype,
        device: torch.device,
        is_sharded: bool = False,
    ) -> None:
        found = (group.select_mix(self, adapters, dtype, is_sharded) for group in groups)
        joined = [each for each in found if each is not None]
        size = sum(base.weight.nbytes for each in joined for base in each.bases)
        is_one_in_fp32 = len(adapters) == 1 and dtype == torch.float32 and device.type == "cpu"
        self._mergeable = joined if is_one_in_fp32 and size <= MERGED_BYTES else []
        kinds = {each.owners for each in joined} if len(adapters) > 1 else set()
        self._owners = {owners: torch.tensor(owners, device=device) for owners in kinds}
        self.assign(torch.zeros(1, dtype=torch.long, device=device))

    def merge(self) -> None:
        """Merge a single fp32 adapter into the weights, saving a tenth of a CPU's decode step."""
        while self._mergeable:
            self._mergeable.pop().merge()

    def assign(self, adapters: Tensor) -> None:
        """Give the number of each row's adapter, or one number for all rows."""
        self.others = {kind: adapters[:, None] != owners for kind, owners in self._owners.items()}
