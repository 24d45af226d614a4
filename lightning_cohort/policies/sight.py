"""What a vision tower makes of a prompt, kept so that later passes need only the language model.

The model's own forward pass is stopped at its decoder's door, and what it brought there is taken.
That needs no knowledge of the tower, and a sampled image placeholder is then an ordinary token.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lightning_cohort.objective.packing import Packed


class Sight(NamedTuple):
    """Held on the CPU. `places` has three axes in Qwen-VL, whose images take few positions.

    `layers` are what Qwen3-VL adds at the `marks` in its first layers. `reach` is the last token
    that each one sees: in Gemma 3, the end of its image.
    """

    embeddings: Tensor
    places: Tensor | None
    marks: Tensor | None
    layers: list[Tensor]
    reach: list[int]

    @property
    def next_position(self) -> int:
        return len(self.reach) if self.places is None else int(self.places.max()) + 1


class _Arrived(Exception):
    pass


@torch.no_grad()
def look(model: Any, inputs: Mapping[str, Any]) -> Sight:
    brought: dict[str, Any] = {}

    def stop(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
        brought.update(kwargs)
        raise _Arrived

    with model.get_decoder().register_forward_pre_hook(stop, with_kwargs=True), suppress(_Arrived):
        model.base_model(**inputs, use_cache=False)
    embeddings, places = brought["inputs_embeds"][0].cpu(), brought.get("position_ids")
    reach: list[int] = []
    kinds = inputs["token_type_ids"][0].tolist() if "token_type_ids" in inputs else []
    for is_image, run in groupby(kinds or [0] * len(embeddings)):
        span = range(len(reach), len(reach) + len(list(run)))
        reach += [span[-1]] * len(span) if is_image else span
    marks = brought.get("visual_pos_masks")
    return Sight(
        embeddings,
        places[-3:, 0].cpu() if places is not None and places.ndim == 3 else None,
        None if marks is None else marks[0].cpu(),
        [layer.cpu() for layer in brought.get("deepstack_visual_embeds") or ()],
        reach,
    )


def reach_of(packed: Packed, sights: Mapping[range, Sight]) -> list[int]:
    reach = list(packed.positions)
    for span, sight in sights.items():
        reach[span.start : span.stop] = sight.reach
    return reach


@contextmanager
def showing(model: Any, packed: Packed, sights: Mapping[range, Sight]) -> Iterator[None]:
    """Hand the decoder each sight, at the packed tokens of its prompt."""

    def show(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        embeddings = kwargs["inputs_embeds"].clone()
        places = torch.tensor(packed.positions).repeat(3, 1)
        marks = torch.zeros(len(packed.ids), dtype=torch.bool)
        for span, sight in sights.items():
            at = slice(span.start, span.stop)
            embeddings[0, at] = sight.embeddings
            marks[at] = False if sight.marks is None else sight.marks
            if sight.places is not None:
                places[:, at] = sight.places
                for reply in (s.tokens for s in packed.segments if s.context == span):
                    places[:, reply.start : reply.stop] += sight.next_position - len(span)
        changes: dict[str, Any] = {"inputs_embeds": embeddings}
        if any(sight.places is not None for sight in sights.values()):
            changes["position_ids"] = places[:, None].to(embeddings.device)
        if layers := list(zip(*(sight.layers for sight in sights.values()), strict=True)):
            changes["visual_pos_masks"] = marks[None].to(embeddings.device)
            changes["deepstack_visual_embeds"] = [
                torch.cat(x).to(embeddings.device) for x in layers
            ]
        return args, kwargs | changes

    with model.get_decoder().register_forward_pre_hook(show, with_kwargs=True):
        yield
