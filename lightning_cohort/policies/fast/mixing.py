"""LoRA layers for sampling, with no gradient: several adapters in a batch, in few products."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear
from transformers.pytorch_utils import Conv1D

from lightning_cohort.policies.fast.lora import PLAIN_LAYERS, Factors, LoraGroup
from lightning_cohort.policies.fast.onednn import OneDnnLinear, for_few_rows, onednn_linear
from lightning_cohort.policies.fast.shared_inputs import joined_bias, joined_weight

MERGED_BYTES = 2 << 30  # The largest copy of a model's weights that is made for speed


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
        self._is_plain = all(type(base) in PLAIN_LAYERS for base in bases)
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
        self._joined: dict[LoraGroup, JoinedLayers] = {}
        for group in groups:
            factors = [[layer.factors(adapter) for adapter in adapters] for layer in group.layers]
            if any(map(any, factors)):
                bases = [layer.base for layer in group.layers]
                self._joined[group] = JoinedLayers(bases, factors, self, dtype, is_sharded)
        joined = list(self._joined.values())
        size = sum(base.weight.nbytes for each in joined for base in each.bases)
        is_one_in_fp32 = len(adapters) == 1 and dtype == torch.float32 and device.type == "cpu"
        self._mergeable = joined if is_one_in_fp32 and size <= MERGED_BYTES else []
        kinds = {each.owners for each in joined} if len(adapters) > 1 else set()
        self._owners = {owners: torch.tensor(owners, device=device) for owners in kinds}
        self.assign(torch.zeros(1, dtype=torch.long, device=device))

    def install(self) -> None:
        """Take over the groups' layers, until their next `select`."""
        for group, joined in self._joined.items():
            group.run_as(joined)

    def merge(self) -> None:
        """Merge a single fp32 adapter into the weights, saving a tenth of a CPU's decode step."""
        while self._mergeable:
            self._mergeable.pop().merge()

    def assign(self, adapters: Tensor) -> None:
        """Give the number of each row's adapter, or one number for all rows."""
        self.others = {kind: adapters[:, None] != owners for kind, owners in self._owners.items()}
