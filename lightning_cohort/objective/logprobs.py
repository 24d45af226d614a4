"""Log-probs from hidden states, without holding the logits of every token at once."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_CHUNK_ELEMENTS = 1 << 23

STATISTICS: dict[str, Callable[[Tensor], Tensor]] = {
    "entropy": lambda logp: torch.special.entr(logp.exp()).sum(-1),
    "self_certainty": lambda logp: -logp.mean(-1) - math.log(logp.shape[-1]),
}


def token_logprobs(
    hidden: Tensor,
    head: Callable[[Tensor], Tensor],
    targets: Tensor,
    *,
    vocabulary: int,
    temperature: float,
    statistics: Sequence[str] = (),
) -> tuple[Tensor, dict[str, Tensor]]:
    """The log-prob of each target under softmax(head(hidden) / temperature), and statistics.

    The head is frozen and a token's log-prob depends on its own hidden state alone. So each
    chunk's slope with respect to the hidden states is taken at once and its logits are dropped:
    backward neither stores nor recomputes them.
    """
    rows = max(1, _CHUNK_ELEMENTS // vocabulary)
    values, slopes = [], []
    found: dict[str, list[Tensor]] = {name: [] for name in statistics}
    for states, ids in zip(hidden.detach().split(rows), targets.split(rows), strict=True):
        states = states.detach().requires_grad_(hidden.requires_grad)
        logp = (head(states).float() / temperature).log_softmax(-1)
        chosen = logp.gather(-1, ids[:, None])[:, 0]
        for name in statistics:
            found[name].append(STATISTICS[name](logp.detach()))
        if hidden.requires_grad:
            slopes.append(torch.autograd.grad(chosen.sum(), states)[0])
        values.append(chosen.detach())
    logprobs = torch.cat(values)
    if slopes:  # Adds zero to the value, and the slope to the gradient.
        logprobs = logprobs + ((hidden - hidden.detach()) * torch.cat(slopes)).sum(-1)
    return logprobs, {name: torch.cat(chunks) for name, chunks in found.items()}
