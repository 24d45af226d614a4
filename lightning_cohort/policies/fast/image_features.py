"""A prompt's image features, computed once so that later passes need only the language model.

A hook stops the model's own forward pass where it calls its decoder, and captures the arguments.
That needs no knowledge of the vision tower, and a sampled image placeholder stays a plain token.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from lightning_cohort.objective.packing import Packed


class ImageFeatures(NamedTuple):
    """The decoder's inputs for one prompt, held on the CPU.

    Attributes:
        position_ids: Qwen-VL's three axes, on which an image takes fewer positions than tokens.
        deepstack: What Qwen3-VL adds in its first layers, at the tokens in `image_mask`.
        visible: The last token that each one attends to. In Gemma 3 that is the end of its image.
    """

    embeddings: Tensor
    position_ids: Tensor | None
    image_mask: Tensor | None
    deepstack: list[Tensor]
    visible: list[int]

    @property
    def next_position(self) -> int:
        return len(self.visible) if self.position_ids is None else int(self.position_ids.max()) + 1


class _ReachedDecoder(Exception):
    pass


@torch.no_grad()
def encode_images(model: Any, inputs: Mapping[str, Any]) -> ImageFeatures:
    captured: dict[str, Any] = {}

    def stop(_: Any, args: Any, kwargs: dict[str, Any]) -> None:
        captured.update(kwargs)
        raise _ReachedDecoder

    with (
        model.get_decoder().register_forward_pre_hook(stop, with_kwargs=True),
        suppress(_ReachedDecoder),
    ):
        model.base_model(**inputs, use_cache=False)
    embeddings, position_ids = captured["inputs_embeds"][0].cpu(), captured.get("position_ids")
    visible: list[int] = []
    kinds = inputs["token_type_ids"][0].tolist() if "token_type_ids" in inputs else []
    for is_image, run in groupby(kinds or [0] * len(embeddings)):
        span = range(len(visible), len(visible) + len(list(run)))
        visible += [span[-1]] * len(span) if is_image else span
    image_mask = captured.get("visual_pos_masks")
    return ImageFeatures(
        embeddings,
        position_ids[-3:, 0].cpu() if position_ids is not None and position_ids.ndim == 3 else None,
        None if image_mask is None else image_mask[0].cpu(),
        [layer.cpu() for layer in captured.get("deepstack_visual_embeds") or ()],
        visible,
    )


def last_visible(packed: Packed, features: Mapping[range, ImageFeatures]) -> list[int]:
    visible = list(packed.positions)
    for span, found in features.items():
        visible[span.start : span.stop] = found.visible
    return visible


@contextmanager
def with_image_features(
    model: Any, packed: Packed, features: Mapping[range, ImageFeatures]
) -> Iterator[None]:
    """Give the decoder each prompt's features, at that prompt's place in the packed row."""
    fed = slice(packed.cached, None)

    def insert(_: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        embeddings = pad(kwargs["inputs_embeds"], (0, 0, packed.cached, 0))  # A copy
        position_ids = torch.tensor(packed.positions).repeat(3, 1)
        image_mask = torch.zeros(len(packed.ids), dtype=torch.bool)
        for span, found in features.items():
            at = slice(span.start, span.stop)
            embeddings[0, at] = found.embeddings
            image_mask[at] = False if found.image_mask is None else found.image_mask
            if found.position_ids is not None:
                position_ids[:, at] = found.position_ids
                for reply in (s.tokens for s in packed.segments if s.context == span):
                    position_ids[:, reply.start : reply.stop] += found.next_position - len(span)
        changes: dict[str, Any] = {"inputs_embeds": embeddings[:, fed]}
        if any(found.position_ids is not None for found in features.values()):
            changes["position_ids"] = position_ids[:, None, fed].to(embeddings.device)
        if deepstack := list(zip(*(found.deepstack for found in features.values()), strict=True)):
            changes["visual_pos_masks"] = image_mask[None, fed].to(embeddings.device)
            first = int(image_mask[: packed.cached].sum())
            changes["deepstack_visual_embeds"] = [
                torch.cat(x)[first:].to(embeddings.device) for x in deepstack
            ]
        return args, kwargs | changes

    with model.get_decoder().register_forward_pre_hook(insert, with_kwargs=True):
        yield
