"""The forward pass over prompts, which fills the cache for decoding."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.fast.shared_attention import AttentionOptions
from lightning_cohort.rollout.engines.transformers.states import RecurrentStates, cache_argument

PREFILL_TOKENS = 2048  # Bounds the activations of one pass over several prompts.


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


def state_inputs(model: Any, states: RecurrentStates | None) -> dict[str, Any]:
    if states is None:
        return {"use_cache": False}
    return {"use_cache": True, cache_argument(model): states}
