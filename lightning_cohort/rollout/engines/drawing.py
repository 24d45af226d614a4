"""Draw one token for each row, from that row's own random number."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lightning_cohort.rollout.engines.base import Sampling

_BLOCK = 256
_TOP_K = 512  # A top-p cut nearly always falls among these, which saves sorting the rest.


def draw(logits: Tensor, uniforms: Sequence[float], sampling: Sampling) -> tuple[Tensor, Tensor]:
    """The tokens, and their log-probs under the distribution that was drawn from."""
    logits = logits.float()
    probs = (logits if sampling.temperature in (0, 1) else logits / sampling.temperature).softmax(
        -1
    )
    if sampling.temperature == 0:
        tokens = logits.argmax(-1, keepdim=True)
        return tokens[:, 0], probs.gather(-1, tokens)[:, 0].log()
    if sampling.top_p < 1:
        probs = _cut(probs, sampling.top_p)
    # First a block, then a token in it: a running sum over the vocabulary would be the slow part.
    if padding := -probs.shape[-1] % _BLOCK:
        probs = torch.nn.functional.pad(probs, (0, padding))
    blocks = probs.unflatten(-1, (-1, _BLOCK))
    masses, rows = blocks.sum(-1), torch.arange(len(probs), device=probs.device)
    block, uniforms = _invert(masses, uniforms)
    within, _ = _invert(blocks[rows, block] / masses[rows, block, None], uniforms)
    tokens = (block * _BLOCK + within).clamp(max=logits.shape[-1] - 1)
    return tokens, (probs[rows, tokens] / masses.sum(-1)).log()


def _cut(probs: Tensor, top_p: float) -> Tensor:
    ranked, order = probs.topk(min(_TOP_K, probs.shape[-1]))
    if not (ranked.sum(-1) >= top_p).all():
        ranked, order = probs.sort(descending=True, stable=True)
    outside = ranked.cumsum(-1) - ranked >= top_p
    return torch.zeros_like(probs).scatter_(-1, order, ranked.masked_fill(outside, 0))


def _invert(weights: Tensor, uniforms: Sequence[float]) -> tuple[Tensor, list[float]]:
    """The entry on which each number falls, and how far into that entry."""
    # Whole numbers add up exactly, so an entry with no weight can never be drawn.
    whole = (weights.nan_to_num() * 2**50).long()
    ends = whole.cumsum(-1)
    points = [int(u * total) for u, total in zip(uniforms, ends[:, -1].tolist(), strict=True)]
    picks = torch.searchsorted(ends, ends.new_tensor(points)[:, None], right=True)
    picks = picks.clamp(max=weights.shape[-1] - 1)
    found = torch.cat([ends.gather(-1, picks), whole.gather(-1, picks)], -1).tolist()
    shares = [(p - end + size) / max(size, 1) for p, (end, size) in zip(points, found, strict=True)]
    return picks[:, 0], shares
