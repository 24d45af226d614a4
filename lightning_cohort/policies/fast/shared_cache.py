"""Decoding with one copy of each prompt's keys and values, and a preallocated cache for replies.

Like the scorer's, it plugs into transformers' attention interface and knows no architecture.
Keys are kept in fp32. Qwen2's products of queries and keys are so large that 16 bits would lose
their differences, which a fused attention kernel keeps.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.objective.packing import Packed, Sample, micro_batches
from lightning_cohort.policies.fast.scorer import Scorer
from lightning_cohort.policies.fast.shared_attention import AttentionOptions, Layout

PREFILL_TOKENS = 2048  # Bounds the activations of one pass over prompts.


class SharedRows:
    """Unfinished replies, with their next token's logits. Use it within `scorer.scoring()`.

    `live` numbers the reply in each row. The order changes as replies end.
    """

    def __init__(self, scorer: Scorer, prompts: Sequence[tuple[int, ...]], steps: int) -> None:
        self._scorer, self._steps, self._step = scorer, steps, 0
        self.live = list(range(len(prompts)))
        distinct = {prompt: number for number, prompt in enumerate(dict.fromkeys(prompts))}
        self._lengths = scorer.tensor([len(prompt) for prompt in distinct])
        self._width = max(map(len, distinct))
        # Queries are arranged as prompts x replies, to multiply them with their prompt's keys.
        seen: Counter[tuple[int, ...]] = Counter()
        self._group_size, slots = max(Counter(prompts).values()), []
        for prompt in prompts:
            slots.append(distinct[prompt] * self._group_size + seen[prompt])
            seen[prompt] += 1
        self._slots = scorer.tensor(slots)
        self._prompt_cache: list[Tensor] = []  # For each layer, its keys and then its values
        self._reply_cache: list[Tensor] = []
        self._starts = scorer.tensor([scorer.next_position(prompt) for prompt in distinct])
        self.logits = self._prefill(list(distinct))[self._slots // self._group_size]

    @classmethod
    @torch.no_grad()
    def agree_with(cls, scorer: Scorer) -> bool:
        """Whether this gives the model's own log-probs."""
        prompts, reply = [tuple(range(10, 19)), tuple(range(20, 25))], (5, 6, 7, 8)
        plain, _ = scorer.score([Sample(prompt, reply) for prompt in prompts], 1.0)
        found = []
        try:
            with scorer.scoring(), scorer.autocast():
                rows = cls(scorer, prompts, len(reply))
                for token in reply:
                    found.append(rows.logits.float().log_softmax(-1)[:, token])
                    rows.extend([0, 1], scorer.tensor([token, token]))
        except (TypeError, ValueError, AttributeError, IndexError, RuntimeError):
            return False
        return bool((torch.stack(found, 1).flatten() - plain).abs().mean() < scorer.tolerance)

    def extend(self, keep: list[int], tokens: Tensor) -> None:
        """Drop the rows not in `keep`, and feed the others their tokens."""
        if len(keep) < len(self.live):
            order = self._close_gaps(keep)
            self.live = [self.live[row] for row in order]
            self._slots, tokens = self._slots[order], tokens[order]
        self._layer = 0
        self._masks: dict[int | None, Tensor] = {}
        self.logits = self._scorer.model(
            input_ids=tokens[:, None],
            attention_mask=torch.ones_like(tokens[:, None]),
            position_ids=self._starts[self._slots // self._group_size, None] + self._step,
            use_cache=False,
            cohort_layout=self,
        ).logits[:, -1]
        self._step += 1

    def attend(
        self, query: Tensor, key: Tensor, value: Tensor, settings: AttentionOptions
    ) -> Tensor:
        rows, heads, at = len(query), key.shape[1], slice(2 * self._layer, 2 * self._layer + 2)
        self._layer += 1
        if not self._step:
            shape = (rows, heads, self._steps)
            self._reply_cache += [
                key.new_empty(*shape, key.shape[-1], dtype=torch.float32),
                value.new_empty(*shape, value.shape[-1]),
            ]
        keys, values = (kept[:rows, :, : self._step + 1] for kept in self._reply_cache[at])
        keys[:, :, -1:], values[:, :, -1:] = key.to(value), value
        prompt_keys, prompt_values = self._prompt_cache[at]
        query = query.reshape(rows, heads, -1, query.shape[-1]).to(value).float()
        with torch.autocast(query.device.type, enabled=False):
            products = torch.cat([self._by_prompt(query, prompt_keys.mT), query @ keys.mT], -1)
        scores = settings.finish(products).masked_fill_(self._masked(settings.window), -torch.inf)
        weights = scores.softmax(-1, dtype=torch.float32).to(value.dtype)
        output = self._by_prompt(weights[..., : self._width], prompt_values)
        output += weights[..., self._width :] @ values
        return output.reshape(rows, 1, -1, output.shape[-1])

    def _by_prompt(self, left: Tensor, right: Tensor) -> Tensor:
        """Each row of `left` times its own prompt's matrix in `right`."""
        prompts, (_, heads, group, size) = len(right), left.shape
        grid = left.new_zeros(prompts * self._group_size, heads, group, size)
        grid = grid.index_copy_(0, self._slots, left).unflatten(0, (prompts, -1))
        product = grid.transpose(1, 2).flatten(2, 3) @ right
        product = product.unflatten(2, (-1, group)).transpose(1, 2).flatten(0, 1)
        return product.index_select(0, self._slots)

    def _masked(self, window: int | None) -> Tensor:
        """Prompts are aligned on the right, so every row's keys count back from one place."""
        if window not in self._masks:
            back = torch.arange(self._width + self._step, -1, -1, device=self._slots.device)
            seen = self._lengths[self._slots // self._group_size] + self._step + 1
            self._masks[window] = back >= seen.clamp(max=window or 2**62)[:, None, None, None]
        return self._masks[window]

    def _close_gaps(self, keep: list[int]) -> list[int]:
        """Move the last rows into finished ones, so that the other rows' caches are not copied."""
        gaps = sorted(set(range(len(keep))) - set(keep))
        moves = dict(zip(gaps, keep[len(keep) - len(gaps) :], strict=True))
        if moves and self._step:
            into, out_of = (self._scorer.tensor([*rows]) for rows in (moves, moves.values()))
            for kept in self._reply_cache:
                kept[into, :, : self._step] = kept[out_of, :, : self._step]
        return [moves.get(row, row) for row in range(len(keep))]

    def _prefill(self, prompts: list[tuple[int, ...]]) -> Tensor:
        logits: list[Tensor] = []
        for batch in micro_batches([Sample(p, (0,)) for p in prompts], PREFILL_TOKENS, shared=True):
            inputs, packed = self._scorer.packed(batch)
            first = sum(map(len, logits))
            inputs["cohort_layout"] = _Recording(inputs["cohort_layout"], packed, first, self)
            with self._scorer.with_images(packed):
                last = self._scorer.tensor(packed.predictors)
                logits.append(
                    self._scorer.model(**inputs, use_cache=False, logits_to_keep=last).logits[0]
                )
        return torch.cat(logits)


class _Recording:
    """Attends over packed prompts, and copies each layer's keys and values to the rows' cache."""

    def __init__(self, layout: Layout, packed: Packed, first: int, rows: SharedRows) -> None:
        self._layout, self._rows, self._layer = layout, rows, 0
        lengths = [len(segment.tokens) for segment in packed.segments]
        owners = [first + number for number, length in enumerate(lengths) for _ in range(length)]
        places = [place for length in lengths for place in range(-length, 0)]
        self._owners, self._places = rows._scorer.tensor(owners), rows._scorer.tensor(places)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, settings: Any) -> Tensor:
        cache, shape = self._rows._prompt_cache, (len(self._rows._lengths), key.shape[1])
        for new in (key.to(value).float(), value):
            if self._layer == len(cache):
                cache.append(new.new_zeros(*shape, self._rows._width, new.shape[-1]))
            cache[self._layer][self._owners, :, self._places] = new[0].transpose(0, 1)
            self._layer += 1
        return self._layout.attend(query, key, value, settings)
