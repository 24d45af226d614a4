"""Draw one token for each row, from that row's own random number, with no value read by Python."""

from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor

from lightning_cohort.core.hardware import outside_deterministic_mode
from lightning_cohort.rollout.engines.base import Sampling

_BLOCK = 256
_ONE = 2**50  # Probabilities are summed as whole numbers, which is exact in any order.
_DIGIT = 10  # Bits. The fp32 pattern of a probability has three such digits.


def as_uniforms(values: Sequence[object], device: torch.device) -> Tensor:
    dtype = torch.float32 if device.type == "mps" else torch.float64  # MPS has no float64.
    return torch.tensor(values, dtype=dtype, device=device)


def draw(logits: Tensor, uniforms: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """The tokens, and their log-probs under the distribution that was drawn from."""
    logits = logits.float()
    tempered = logits if sampling.temperature in (0, 1) else logits / sampling.temperature
    probs = tempered.softmax(-1)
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


class RowDraws:
    """Draws for rows that each have their own settings, by one `draw` for each distinct setting."""

    def __init__(self, settings: Sequence[Sampling], device: torch.device) -> None:
        rows: dict[Sampling, list[int]] = {}
        for row, each in enumerate(settings):
            rows.setdefault(Sampling(each.temperature, each.top_p), []).append(row)
        self._sizes = {sampling: len(own) for sampling, own in rows.items()}
        if len(rows) > 1:
            self._order = torch.tensor([*chain(*rows.values())], device=device)
            self._places = self._order.argsort()

    def __call__(self, logits: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
        if len(self._sizes) == 1:
            return draw(logits, uniforms, *self._sizes)
        sizes = list(self._sizes.values())
        parts = (each[self._order].split(sizes) for each in (logits, uniforms))
        tokens, logprobs = zip(*map(draw, *parts, self._sizes), strict=True)
        return torch.cat(tokens)[self._places], torch.cat(logprobs)[self._places]


def _cut(probs: Tensor, top_p: float) -> Tensor:
    """Keep the likeliest tokens until they hold `top_p`, and of equal ones the first.

    This is a radix select, which needs no sort. Positive floats are ordered as their bits are, so
    the least kept probability is found a digit at a time, from the mass under each digit.
    """
    probs = probs.nan_to_num()
    bits, whole = probs.view(torch.int32), (probs * _ONE).long()
    least = bits.new_zeros(len(probs), 1)
    wanted = torch.full_like(least, max(1, int(top_p * _ONE)), dtype=torch.long)
    digits = 1 << _DIGIT
    # Tokens that are already decided go to spare bins. On CUDA, adds to one bin take turns.
    spare = digits + torch.arange(probs.shape[-1], device=probs.device) % digits
    for shift in (2 * _DIGIT, _DIGIT, 0):
        below = (least >> shift) + (digits - 1) - (bits >> shift)  # The highest digit comes first.
        bins = torch.where(below >> _DIGIT == 0, below, spare)
        with outside_deterministic_mode():  # It would sort every row.
            masses = whole.new_zeros(len(probs), 2 * digits).scatter_add_(1, bins, whole)
        masses = masses[:, :digits]
        ends = masses.cumsum(-1)
        found = (ends < wanted).sum(-1, keepdim=True).clamp(max=digits - 1)
        wanted = wanted - (ends - masses).gather(-1, found)
        least = least + ((digits - 1 - found) << shift).int()
    is_least = bits == least
    size = (least.view(torch.float32) * _ONE).long().clamp(min=1)
    ties = (wanted + size - 1) // size
    kept = (bits > least) | (is_least & (is_least.cumsum(-1, dtype=torch.int32) <= ties))
    return probs * kept


def _invert(weights: Tensor, uniforms: Tensor) -> tuple[Tensor, Tensor]:
    """The entry on which each number falls, and how far into that entry."""
    whole = (weights.nan_to_num() * _ONE).long()  # So an entry with no weight is never drawn.
    ends = whole.cumsum(-1)
    totals = ends[:, -1:]
    points = torch.minimum((uniforms[:, None] * totals).long(), totals - 1)
    picks = (ends <= points).sum(-1, keepdim=True)
    sizes = whole.gather(-1, picks)
    shares = (points - ends.gather(-1, picks) + sizes).to(uniforms) / sizes.clamp(min=1)
    return picks[:, 0], shares[:, 0]
