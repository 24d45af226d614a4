"""Decoding with a model's own cache, for one that cannot share its prompts."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from lightning_cohort.policies.fast import shared_cache
from lightning_cohort.policies.fast.scorer import Scorer


class PlainRows:
    """The unfinished rows of a batch, with their cache and their next token's logits."""

    logits: Tensor

    def __init__(self, scorer: Scorer, prompts: Sequence[tuple[int, ...]]) -> None:
        self._model = scorer.model
        self._padded = scorer.attention_only
        self._accepts = inspect.signature(self._model.forward).parameters
        self._cache: Any = None
        self.live = list(range(len(prompts)))
        width = max(map(len, prompts))
        ids = scorer.tensor([p[:1] * (width - len(p)) + p for p in prompts])
        mask = scorer.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts])
        stride = max(1, shared_cache.PREFILL_TOKENS // len(prompts)) if self._padded else width
        for start in range(0, width, stride):
            self._ids, self._mask = ids[:, : start + stride], mask[:, : start + stride]
            self._forward(start)

    def extend(self, keep: list[int], tokens: Tensor) -> None:
        """Drop the rows not in `keep`, and feed the others their tokens."""
        self._ids = torch.cat([self._ids, tokens[:, None]], dim=1)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        if len(keep) < len(tokens):
            self.live = [self.live[row] for row in keep]
            self._select(keep)
        self._forward(self._ids.shape[1] - 1)

    def _select(self, rows: list[int]) -> None:
        index = torch.tensor(rows, device=self._ids.device)
        self._ids, self._mask, self.logits = self._ids[index], self._mask[index], self.logits[index]
        if "batch_select_indices" in vars(type(self._cache)):  # MiniMax keeps more than its layers.
            self._cache.batch_select_indices(index)
        elif self._cache is not None:
            self._cache.reorder_cache(index)

    def _forward(self, start: int) -> None:
        """Feed the tokens from `start` on; all of them, to a model that keeps no cache."""
        inputs: dict[str, Any] = {"use_cache": True}
        if self._cache is None:
            start = 0
        else:
            names = ("cache", "past_key_values", "cache_params")
            inputs[next(name for name in names if name in self._accepts)] = self._cache
        if self._padded:
            inputs["attention_mask"] = self._mask
        if "position_ids" in self._accepts:  # Left to itself, Bamba counts from 0 at every call.
            inputs["position_ids"] = (self._mask.cumsum(-1) - 1).clamp(min=0)[:, start:]
        if "logits_to_keep" in self._accepts:
            inputs["logits_to_keep"] = 1
        output = self._model(input_ids=self._ids[:, start:], **inputs)
        self._cache = next((value for value in output.values() if isinstance(value, Cache)), None)
        self.logits = output.logits[:, -1]
