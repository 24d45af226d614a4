"""The forward pass over prompts, which fills the cache for decoding."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.objective.packing import Packed, Sample, Segment
from lightning_cohort.policies.architecture import cache_argument
from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.fast.packed_attention import PackedAttention
from lightning_cohort.policies.fast.shared_attention import AttentionOptions
from lightning_cohort.rollout.engines.transformers.kept import Chunk
from lightning_cohort.rollout.engines.transformers.states import RecurrentStates

PREFILL_TOKENS = 2048  # Bounds the activations of one pass over several prompts.
KEPT_PER_FED = 8  # In a pass, this many kept tokens take about the memory of one that is fed.


def prefill(
    base: Base, samples: Sequence[Sample], store: Callable[[int, Tensor, Tensor], None]
) -> tuple[Tensor, RecurrentStates | None]:
    """Feed each sample's prompt and its reply so far, end to end, within `scorer.packing()`.

    `store` gets each layer's number, and its keys and values as [tokens, heads, head size].
    Returns each sample's next-token logits, and a hybrid model's states after its single sample.
    """
    scorer, layers = base.scorer, iter(range(2**31))
    inputs, packed = scorer.packed([Sample(s.prompt, (*s.reply, 0)) for s in samples])
    attend = inputs["cohort_attention"]

    def record(query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        store(next(layers), key[0].transpose(0, 1), value[0].transpose(0, 1))
        return attend(query, key, value, options)

    ends = torch.tensor([len(s.prompt) + len(s.reply) for s in samples]).cumsum(0) - 1
    inputs |= {"cohort_attention": record, "logits_to_keep": ends.to(scorer.model.device)}
    is_hybrid = base.source.architecture.is_hybrid
    states = RecurrentStates(config=scorer.model.config) if is_hybrid else None
    with scorer.with_images(packed):
        logits = scorer.model(**inputs, **state_inputs(scorer.model, states)).logits[0]
    return logits, states


def prefill_after(
    base: Base,
    sequences: Sequence[tuple[int, ...]],
    kept: Sequence[Sequence[Chunk]],
    store: Callable[[int, Tensor, Tensor], None],
) -> Tensor:
    """Feed only the tokens that follow each sequence's `kept` chunks, and return the last logits.

    `store` is as in `prefill`, but gets all the kept tokens first, and then all the fed ones.
    """
    scorer, layers = base.scorer, iter(range(2**31))
    packed = _pack_after(sequences, [own[-1].end for own in kept])
    attend = PackedAttention(packed, packed.positions, scorer.model.device)

    def record(query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        layer = next(layers)
        kept_keys, kept_values = zip(*(c.layers[layer] for own in kept for c in own), strict=True)
        keys = torch.cat([*kept_keys, key[0].transpose(0, 1)])
        values = torch.cat([*kept_values, value[0].transpose(0, 1)])
        store(layer, keys, values)
        return attend(query, keys.transpose(0, 1)[None], values.transpose(0, 1)[None], options)

    ids = scorer.tensor([packed.ids[packed.cached :]])
    return scorer.model(
        input_ids=ids,
        attention_mask=torch.ones_like(ids),
        position_ids=scorer.tensor([packed.positions[packed.cached :]]),
        logits_to_keep=scorer.tensor(packed.predictors) - packed.cached,
        cohort_attention=record,
        use_cache=False,
    ).logits[0]


def _pack_after(sequences: Sequence[tuple[int, ...]], kept_lengths: Sequence[int]) -> Packed:
    """One row of all the sequences' kept tokens, and then all their other tokens."""
    packed = Packed(cached=sum(kept_lengths))
    contexts = [
        packed.append(ids[:length], range(0))
        for ids, length in zip(sequences, kept_lengths, strict=True)
    ]
    # `Packed` expects all its cached tokens in the first segment.
    packed.segments = [Segment(range(0), range(packed.cached))]
    for ids, context in zip(sequences, contexts, strict=True):
        fed = packed.append(ids[len(context) :], context)
        packed.predictors.append(fed[-1])
    return packed


def state_inputs(model: Any, states: RecurrentStates | None) -> dict[str, Any]:
    if states is None:
        return {"use_cache": False}
    return {"use_cache": True, cache_argument(model): states}
