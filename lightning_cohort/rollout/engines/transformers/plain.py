"""Decoding with a model's own cache and attention, one adapter at a time and with no refilling.

This path is for `share_prompts: false`, and for models that the paged cache does not suit.
"""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import Cache

from lightning_cohort.policies.architecture import cache_argument
from lightning_cohort.policies.fast.scorer import Scorer
from lightning_cohort.rollout.engines.transformers import prefill
from lightning_cohort.rollout.engines.transformers.drawing import RowDraws, as_uniforms
from lightning_cohort.rollout.engines.transformers.reply import Pass, Reply, add_tokens


def decode_plainly(scorer: Scorer, replies: Sequence[Reply], max_rows: int, tokens: int) -> None:
    for replies_alike in decode_batches(replies, max_rows, tokens, pad=scorer.attention_only):
        batch = PlainBatch(scorer, replies_alike)
        while batch.live:
            batch.step()


class PlainBatch:
    """Replies that start together. No other can join them."""

    def __init__(self, scorer: Scorer, replies: list[Reply]) -> None:
        self._scorer, self.live = scorer, replies
        self._rows: _Rows | None = None
        self.tokens = _cache_tokens(replies)

    @property
    def next_pass(self) -> Pass:
        return Pass(self.live, is_prefill=self._rows is None)

    def step(self) -> None:
        live = self.live
        rows = self._rows or _Rows(self._scorer, [(*r.job.prompt, *r.completion.ids) for r in live])
        device, self._rows = rows.logits.device, rows
        uniforms = as_uniforms([reply.uniforms(1)[0] for reply in live], device)
        drawn = RowDraws([reply.sampling for reply in live], device)(rows.logits, uniforms)
        add_tokens(live, [drawn])
        keep = [row for row, reply in enumerate(live) if not reply.is_done]
        self.live = [live[row] for row in keep]
        if keep:
            rows.extend(keep, drawn[0])


def _length(reply: Reply) -> int:
    return len(reply.job.prompt) + len(reply.completion.ids)


def _cache_tokens(batch: Sequence[Reply]) -> int:
    return len(batch) * (max(map(_length, batch)) + max(reply.remaining for reply in batch))


def decode_batches(
    replies: Sequence[Reply], max_rows: int, tokens: int, pad: bool
) -> Iterator[list[Reply]]:
    """Batches whose cache stays within `tokens`. A reply that needs more gets its own batch.

    A recurrent layer would read padding, so without `pad` a batch's prompts have one length.
    """
    batch: list[Reply] = []
    for reply in sorted(replies, key=_length):
        fits = len(batch) < max_rows and _cache_tokens([*batch, reply]) <= tokens
        if batch and not (fits and (pad or _length(batch[0]) == _length(reply))):
            yield batch
            batch = []
        batch.append(reply)
    if batch:
        yield batch


class _Rows:
    """The unfinished rows of a batch, with their cache and their next token's logits."""

    logits: Tensor

    def __init__(self, scorer: Scorer, prompts: Sequence[tuple[int, ...]]) -> None:
        self._model = scorer.model
        self._padded = scorer.attention_only
        self._accepts = inspect.signature(self._model.forward).parameters
        self._cache: Any = None
        width = max(map(len, prompts))
        ids = scorer.tensor([p[:1] * (width - len(p)) + p for p in prompts])
        mask = scorer.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts])
        stride = max(1, prefill.PREFILL_TOKENS // len(prompts)) if self._padded else width
        for start in range(0, width, stride):
            self._ids, self._mask = ids[:, : start + stride], mask[:, : start + stride]
            self._forward(start)

    def extend(self, keep: list[int], tokens: Tensor) -> None:
        """Drop the rows not in `keep`, and feed the others their tokens."""
        self._ids = torch.cat([self._ids, tokens[:, None]], dim=1)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        if len(keep) < len(tokens):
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
            inputs[cache_argument(self._model)] = self._cache
        if self._padded:
            inputs["attention_mask"] = self._mask
        if "position_ids" in self._accepts:  # Left to itself, Bamba counts from 0 at every call.
            inputs["position_ids"] = (self._mask.cumsum(-1) - 1).clamp(min=0)[:, start:]
        if "logits_to_keep" in self._accepts:
            inputs["logits_to_keep"] = 1
        output = self._model(input_ids=self._ids[:, start:], **inputs)
        self._cache = next((value for value in output.values() if isinstance(value, Cache)), None)
        self.logits = output.logits[:, -1]
