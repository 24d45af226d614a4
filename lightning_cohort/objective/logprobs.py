"""Log-probs from hidden states, without holding the logits of every token at once."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

BYTES_PER_LOGIT = 16  # A logit, its log-prob and their gradients, in fp32

STATISTICS: dict[str, Callable[[Tensor], Tensor]] = {
    "entropy": lambda logp: torch.special.entr(logp.exp()).sum(-1),
    "self_certainty": lambda logp: -logp.mean(-1) - math.log(logp.shape[-1]),
}


def logits_per_chunk(card_bytes: int | None) -> int:
    """Small chunks on a CPU. On a GPU, 1/16 of its memory, since each chunk costs launches."""
    if card_bytes is None:
        return 15 << 19  # Above 32 MB, glibc would map each tensor anew.
    return min(1 << 28, card_bytes // (16 * BYTES_PER_LOGIT))


def token_logprobs(
    hidden: Tensor,
    head: Callable[[Tensor], Tensor],
    targets: Tensor,
    *,
    rows: int,
    temperature: float,
    statistics: Sequence[str] = (),
    top_p: float = 1.0,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The log-prob of each target under softmax(head(hidden) / temperature), and statistics.

    Logits are computed for `rows` tokens at a time. With `top_p` under 1, "log_kept" is the log
    of the probability that the cut keeps.

    The head is frozen and a token's log-prob depends on its own hidden state alone. So each
    chunk's gradient with respect to the hidden states is taken at once and its logits are dropped:
    backward neither stores nor recomputes them. "entropy" gets its gradient in the same way.
    """
    measures = {name: STATISTICS[name] for name in statistics}
    if top_p < 1:
        measures["log_kept"] = partial(_log_kept, top_p=top_p)
    # Preallocated. Small results allocated between the chunks' logits would keep a CPU's heap from
    # reusing those, and memory would grow as tokens x vocabulary after all.
    found = {name: hidden.new_empty(len(hidden), dtype=torch.float32) for name in ("", *measures)}
    with_grad = {"", "entropy"} & found.keys() if hidden.requires_grad else ()
    grads = {name: torch.empty_like(hidden) for name in with_grad}

    def fill(at: slice) -> None:
        states = hidden[at].detach().requires_grad_(bool(grads))
        logits = head(states)
        tempered = logits.detach() if temperature == 1 else logits.detach().float() / temperature
        logp = tempered.log_softmax(-1, dtype=torch.float32)
        chosen = logp.gather(-1, targets[at, None])
        found[""][at] = chosen[:, 0]
        for name, measure in measures.items():
            found[name][at] = measure(logp)

        def keep_grad(name: str, minus_grad: Tensor) -> None:
            """`minus_grad` is with respect to the tempered logits."""
            [grad] = torch.autograd.grad(logits, states, minus_grad.to(logits), retain_graph=True)
            grads[name][at] = grad / -temperature

        if grads:
            probs = logp.exp_()
            if "entropy" in grads:
                keep_grad("entropy", probs * found["entropy"][at, None] - torch.special.entr(probs))
            keep_grad("", probs.scatter_(-1, targets[at, None], chosen.expm1()))

    for start in range(0, len(hidden), rows):
        fill(slice(start, start + rows))
    for name, grad in sorted(grads.items()):  # Adds zero to the value, and gives it that gradient.
        found[name] = found[name] + ((hidden - hidden.detach()).float() * grad).sum(-1)
    return found.pop(""), found


def _log_kept(logp: Tensor, top_p: float) -> Tensor:
    """A cut past the likeliest 1,024 tokens keeps within 0.001 of top_p, so those are enough."""
    ranked = logp.topk(min(1024, logp.shape[-1])).values.exp()
    kept = ranked.masked_fill(ranked.cumsum(-1) - ranked >= top_p, 0).sum(-1)
    return kept.clamp(min=top_p).log()
