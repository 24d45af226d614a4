"""Split text into sentences, and find the sentence of a document that one of them restates."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lightning_cohort.tasks.teams.measures import FUNCTION_WORDS

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese, whose characters count as words
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_END = re.compile(r"[.!?][\"')\u201d]*(?=\s+[^\sa-z])|[\u3002\uff01\uff1f]|(?=\n)|\Z")
_ABBREVIATION = re.compile(r"\b(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|No|vs)\.\Z")
_LEAST_WORDS, _LEAST_PRECISION, _ENOUGH_RECALL = 2, 0.5, 0.5


class Source(NamedTuple):
    """A sentence of a document."""

    title: str
    text: str

    def __str__(self) -> str:
        return f"{self.title}: {self.text}" if self.title else self.text


class Sentence(NamedTuple):
    """A sentence, and its place in the text that it came from."""

    text: str
    start: int
    end: int

    def source_among(self, sources: Iterable[Source]) -> tuple[Source | None, float]:
        """The source that this restates best, and how well, up to 1. None if it restates none.

        The score is the share of its words that the source has. It is lowered if the sentence has
        less than half of the source's words, as a bare answer does.
        """
        said = _words(self.text)
        scored = ((source, _support(said, source)) for source in sources)
        source, support = max(scored, key=lambda pair: pair[1][::-1], default=(None, (0.0, 0.0)))
        return (source, support[0]) if support[0] else (None, 0.0)


def sentences_in(text: str) -> list[Sentence]:
    """A line's end closes a sentence too. An initial or a title such as "Dr." does not."""
    found, start = [], 0
    for match in _END.finditer(text):
        if match[0] and _ABBREVIATION.search(text, max(start, match.end() - 6), match.end()):
            continue
        piece = text[start : match.end()]
        if sentence := piece.strip():
            first = start + len(piece) - len(piece.lstrip())
            found.append(Sentence(sentence, first, first + len(sentence)))
        start = match.end()
    return found


def _words(text: str) -> Counter[str]:
    return Counter(word for word in _WORD.findall(text.lower()) if word not in FUNCTION_WORDS)


def _support(said: Counter[str], source: Source) -> tuple[float, float]:
    """The score, and the F1 of the two sentences' words, by which the best source is picked."""
    own = _words(source.text)
    shared, of_own = (said & (own + _words(source.title))).total(), (said & own).total()
    if not of_own or shared < max(min(_LEAST_WORDS, own.total()), _LEAST_PRECISION * said.total()):
        return 0.0, 0.0
    precision, recall = shared / said.total(), of_own / own.total()
    return precision * min(1.0, recall / _ENOUGH_RECALL), precision * recall / (precision + recall)
