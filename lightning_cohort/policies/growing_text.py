"""The text of a reply that is still being sampled."""

from collections.abc import Callable, Collection, Sequence


class GrowingText:
    """Decodes a token at a time, at a cost that does not grow with the reply.

    Attributes:
        text: All but the bytes of a character that is not yet complete.
    """

    def __init__(self, decode: Callable[[Sequence[int]], str]) -> None:
        self.text, self._decode = "", decode
        self._context: list[int] = []
        self._pending: list[int] = []

    @property
    def rest(self) -> str:
        """What the tokens that are not in `text` read as, if no more follow."""
        # Decoded after the tokens before them, since a token may lose its space at the start.
        return self._decode(self._context + self._pending)[len(self._decode(self._context)) :]

    def add(self, token: int) -> None:
        self._pending.append(token)
        if (new := self.rest) and not new.endswith("\N{REPLACEMENT CHARACTER}"):
            self.text, self._context, self._pending = self.text + new, self._pending, []


def before_partial(text: str, marks: Collection[str]) -> str:
    """The text without its longest ending that could still grow into one of the marks."""
    sizes = (n for mark in marks for n in range(1, len(mark)) if text.endswith(mark[:n]))
    return text[: len(text) - max(sizes, default=0)]
