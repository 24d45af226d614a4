"""Keys and values kept between a tool turn's messages, so that only new tokens are computed.

They are copied out of the paged cache when a message ends. A policy's chunks form a tree: a group's
prompt is stored once, and each reply's messages follow it. A chunk is found by its policy and by
all the tokens up to its end, so a job can only ever get the keys of its own context.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from torch import Tensor

# Each layer's keys and values, as [tokens, heads, head size]
Layers = list[tuple[Tensor, Tensor]]


@dataclass(eq=False)
class Chunk:
    """Consecutive tokens, which follow the `parent` chunk. A first chunk's parent is its policy."""

    parent: "Chunk | str"
    start: int
    tokens: tuple[int, ...]
    layers: Layers
    nbytes: int

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


class KeptCache:
    def __init__(self) -> None:
        self.nbytes = 0
        self._budget = 0
        self._children: dict[Chunk | str, list[Chunk]] = {}

    def prefix(self, policy: str, tokens: tuple[int, ...]) -> list[Chunk]:
        """The chunks that `tokens` begin with, in order."""
        found: list[Chunk] = []
        while True:
            children = self._children.get(found[-1] if found else policy, [])
            matching = [
                chunk for chunk in children if tokens[chunk.start : chunk.end] == chunk.tokens
            ]
            if not matching:
                return found
            found.append(max(matching, key=lambda chunk: chunk.end))

    def add(
        self,
        policy: str,
        tokens: tuple[int, ...],
        token_bytes: int,
        read: Callable[[int, int], Layers],
    ) -> None:
        """Keep the tokens that are not kept yet, if they fit. `read(start, end)` copies them."""
        before = self.prefix(policy, tokens)
        start = before[-1].end if before else 0
        nbytes = (len(tokens) - start) * token_bytes
        if nbytes and self.nbytes + nbytes <= self._budget:
            parent = before[-1] if before else policy
            self._insert(Chunk(parent, start, tokens[start:], read(start, len(tokens)), nbytes))

    def set_budget(self, budget: int) -> None:
        """Drop what exceeds `budget` bytes, from the latest tokens back to the groups' prompts."""
        self._budget = budget
        self.keep_only(chunk for children in self._children.values() for chunk in children)

    def keep_only(self, chunks: Iterable[Chunk]) -> None:
        """Free all other chunks. Each chunk's parent must be among `chunks`."""
        parents_first = sorted(dict.fromkeys(chunks), key=lambda chunk: chunk.start)
        self._children, self.nbytes = {}, 0
        for chunk in parents_first:
            if self.nbytes + chunk.nbytes > self._budget:
                break
            self._insert(chunk)

    def _insert(self, chunk: Chunk) -> None:
        self._children.setdefault(chunk.parent, []).append(chunk)
        self.nbytes += chunk.nbytes
