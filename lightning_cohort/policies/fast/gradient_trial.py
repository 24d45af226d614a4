"""Compare a shortcut's log-probs and gradients with the plain pass's, before any adapter exists.

The gradient is that of the embeddings of the prompt's tokens, which passes through every layer.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lightning_cohort.core.errors import first_line, is_out_of_memory
from lightning_cohort.objective.packing import Sample

_PROMPT_IDS = range(10, 25)

# Takes the leaf that is added to the embeddings, runs forward and backward, and returns log-probs.
Passes = Callable[[Tensor], Tensor]


def trial_samples(prompt_tokens: int) -> list[Sample]:
    """The prompt's last token is fed with each reply, so its gradient is not compared."""
    ids = [_PROMPT_IDS[n % len(_PROMPT_IDS)] for n in range(prompt_tokens - 1)]
    return [Sample((*ids, 4), reply) for reply in ((5, 6, 7, 8, 9, 5), (9, 8, 7))]


def trial_fault(model: Any, plain: Passes, fast: Passes, tolerance: float) -> str | None:
    """Why `fast` cannot replace `plain`, or None if it can. `tolerance` is that of a log-prob."""
    try:
        expected, expected_gradient = _run(model, plain)
        logprobs, gradient = _run(model, fast)
    except Exception as error:  # Triton's errors have no narrower base.
        if is_out_of_memory(error):
            raise
        return first_line(error)
    gap = float((logprobs - expected).abs().mean())
    if not gap < tolerance:
        return f"its log-probs differed from the plain pass's by {gap:.2g} per token."
    share = float((gradient - expected_gradient).norm() / expected_gradient.norm())
    if not share < max(tolerance, 0.01):
        return f"its gradient differed from the plain pass's by {share:.0%}."
    return None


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
