"""Compare a shortcut's log-probs and gradients with the plain pass's, before any adapter exists.

The gradient is that of the embeddings of the prompt's tokens, which passes through every layer.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.fast.trials import fault_of, gradient_fault

_PROMPT_IDS = range(10, 25)

# Takes the leaf that is added to the embeddings, runs forward and backward, and returns log-probs.
Passes = Callable[[Tensor], Tensor]


def trial_samples(prompt_tokens: int) -> list[Sample]:
    """The prompt's last token is fed with each reply, so its gradient is not compared."""
    ids = [_PROMPT_IDS[n % len(_PROMPT_IDS)] for n in range(prompt_tokens - 1)]
    return [Sample((*ids, 4), reply) for reply in ((5, 6, 7, 8, 9, 5), (9, 8, 7))]


def trial_fault(scorer: Any, plain: Passes, fast: Passes) -> str | None:
    """Why `fast` cannot replace `plain` in a Scorer's model, or None if it can."""

    def compare() -> str | None:
        expected, expected_gradient = _run(scorer.model, plain)
        logprobs, gradient = _run(scorer.model, fast)
        gap = float((logprobs - expected).abs().mean())
        if not gap < scorer.tolerance:
            return f"its log-probs differed from the plain pass's by {gap:.2g} per token."
        return gradient_fault(gradient, expected_gradient, scorer.is_exact)

    return fault_of(compare)


def _run(model: Any, passes: Passes) -> tuple[Tensor, Tensor]:
    embeddings = model.get_input_embeddings()
    shape = _PROMPT_IDS.stop, embeddings.weight.shape[1]
    offsets = torch.zeros(shape, device=model.device, requires_grad=True)

    def add_offsets(_: torch.nn.Module, args: tuple[Tensor], output: Tensor) -> Tensor:
        return output + offsets[args[0]].to(output)

    with torch.enable_grad(), embeddings.register_forward_hook(add_offsets):
        logprobs = passes(offsets)
    assert offsets.grad is not None
    return logprobs.detach(), offsets.grad[_PROMPT_IDS.start :]
