"""Where the rows' tokens lie in the pool of pages, for the decode steps up to the next check."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Line(NamedTuple):
    """One row's pages side by side: its prompt's, and then its reply's.

    A token's place is its index in that line. A prompt ends where a page does, so there is no gap.

    Attributes:
        prompt: The numbers of its prompt's pages in the pool, as `reply` has its own.
        first: The place of the prompt's first token.
        last: For each step, the place of the token that the step feeds.
        longest: The most tokens that the reply's pages will ever hold.
    """

    prompt: tuple[int, ...]
    reply: tuple[int, ...]
    first: int
    last: Sequence[int]
    longest: int


class Layout(NamedTuple):
    """The rows' lines. Replies' pages are the first of the pool, and prompts' are its last."""

    lines: Sequence[Line]
    pool_pages: int
    page_size: int
    device: torch.device

    @property
    def readers(self) -> dict[tuple[int, ...], list[int]]:
        """The rows that read each prompt's pages."""
        readers: dict[tuple[int, ...], list[int]] = {}
        for row, line in enumerate(self.lines):
            if line.prompt:
                readers.setdefault(line.prompt, []).append(row)
        return readers

    def tensor(self, values: object) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)


def filled(values: Sequence[int], length: int, filler: int) -> list[int]:
    return [*values, *[filler] * (length - len(values))]


def power_of_two(size: int) -> int:
    """The least one that is at least `size`."""
    return 1 << (size - 1).bit_length()
