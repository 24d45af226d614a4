"""Check the fused attention against the plain one, on random states in a model's own shapes.

A trial of whole replies is too short to reach a second chunk, and in 16 bits its tolerance is wide.
"""

import math
from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_cohort.objective.packing import Sample
from lightning_cohort.policies.base_model import Base
from lightning_cohort.policies.fast.shared_attention import AttentionOptions
from lightning_cohort.rollout.engines.transformers import fused_attention
from lightning_cohort.rollout.engines.transformers.layout import Layout, Line
from lightning_cohort.rollout.engines.transformers.paged_attention import LayerPages, PageSizes

TOLERANCE = 0.02  # Of a head's output, relative to its norm. bf16's rounding gives about 0.004.
_PAGE_SIZE = 64


class LayerKind(NamedTuple):
    heads: int
    key_heads: int
    key_size: int
    value_size: int
    options: AttentionOptions


@torch.no_grad()
def fused_attention_fault(base: Base) -> str | None:
    """Why the fused attention cannot be used with this base, or None if it can."""
    if not find_spec("triton"):
        return "Triton is not installed."
    chunk, device = fused_attention.CHUNK_TOKENS, base.scorer.model.device
    layout = layout_of([(chunk + 7, [0, 2 * chunk + 3, chunk]), (5, [_PAGE_SIZE])], device)
    gaps = [relative_gap(kind, layout, base.dtype) for kind in _layer_kinds(base)]
    if all(gap < TOLERANCE for gap in gaps):
        return None
    return f"its output differed from the plain attention's by {max(gaps):.0%}."


def layout_of(groups: Sequence[tuple[int, Sequence[int]]], device: torch.device) -> Layout:
    """One step's layout, from each prompt's length and the lengths of its replies so far."""
    size, lines, reply_page = _PAGE_SIZE, [], 0
    pool = prompt_page = sum(n // size + 1 for p, replies in groups for n in (p, *replies))
    for prompt, replies in groups:
        count = math.ceil(prompt / size)
        prompt_page, begin = prompt_page - count, count * size
        shared = tuple(range(prompt_page, prompt_page + count))
        for length in replies:
            own = tuple(range(reply_page, reply_page + length // size + 1))
            lines.append(Line(shared, own, begin - prompt, [begin + length], length + 1))
            reply_page += len(own)
    return Layout(lines, pool, size, device)


def relative_gap(kind: LayerKind, layout: Layout, dtype: torch.dtype) -> float:
    """The largest difference in any head's output, or infinity if the pools come to differ."""
    generator, rows = torch.Generator().manual_seed(0), len(layout.lines)

    def noise(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator).to(layout.device, dtype)

    widths = kind.key_size, kind.value_size
    pools = [noise(layout.pool_pages, kind.key_heads, layout.page_size, n) for n in widths]
    spread = 3 / (kind.options.scale * kind.key_size**0.5)  # So that a few tokens take most weight
    query = spread * noise(rows, kind.heads, 1, kind.key_size)
    key, value = (noise(rows, kind.key_heads, 1, width) for width in widths)
    layers, outputs = [], []
    for sizes in (PageSizes.of(layout), fused_attention.ChunkSizes.of(layout)):
        layers.append(LayerPages(*(pool.clone() for pool in pools)))
        attend = sizes.attention(layers[-1:], *sizes.tables(layout)[0])
        outputs.append(attend(query, key, value, kind.options).float())
    if not all(map(torch.equal, *layers)):
        return math.inf
    plain, fused = outputs
    return float(((fused - plain).norm(dim=-1) / plain.norm(dim=-1)).nan_to_num(math.inf).max())


def _layer_kinds(base: Base) -> list[LayerKind]:
    """One of each shape and window among the base's attention layers."""
    scorer, kinds = base.scorer, {}
    inputs, _ = scorer.packed([Sample((1,), (1,))])
    attend = inputs["cohort_attention"]

    def record(query: Tensor, key: Tensor, value: Tensor, options: AttentionOptions) -> Tensor:
        shape = query.shape[1], key.shape[1], key.shape[3], value.shape[3]
        kinds[shape, options.window] = LayerKind(*shape, options)
        return attend(query, key, value, options)

    with base.using(None), scorer.packing(), base.lockstep(), scorer.autocast():
        scorer.model(**inputs | {"cohort_attention": record}, use_cache=False)
    return list(kinds.values())
