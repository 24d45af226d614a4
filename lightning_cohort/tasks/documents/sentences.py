"""Split text into sentences, and find the sentence of a document that one of them restates."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from lightning_cohort.tasks.teams.measures import FUNCTION_WORDS

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Japanese and Chinese, whose characters count as words
_LINE_BREAKS = r"\n-\r\x1c-\x1e\x85\u2028\u2029"  # Those of str.splitlines
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_END = re.compile(
    rf"[.!?][\"')\u201d]*(?=\s+[^\sa-z])|[\u3002\uff01\uff1f]|(?=[{_LINE_BREAKS}])|\Z"
)
_STOP = re.compile(r"[.!?](?!\w)")
_CLOSED = re.compile(r"[.!?:](?:[^\w,;]|\[\d+\])*\Z")
_ABBREVIATION = re.compile(r"(?:\b(?:[A-Z]|Mrs?|Ms|Dr|Prof|St|Mt|Jr|Sr|No|vs)|\A\s*\d+)\.\Z")
_INFLECTION = re.compile(r"(?<=[a-z]{3})(?:ing|ed|e?s|e)\Z")
_UNFINISHED = re.compile(r"\b(?:an?|[Tt]he|of|in|at|to|for|by|with|from|on|and|or)\Z")
_ITEM = re.compile(r"[-+*\u2022|#\[]|(?:\d+|[a-z])[.)]\s|o\s|\w+:\s")  # Of a list, table or record
_LEAST_WORDS, _ENOUGH_WORDS, _LEAST_PRECISION = 2, 4, 0.5


class Source(NamedTuple):
    """A sentence of a document. `lead` is the document's first, which says what it is about."""

    title: str
    text: str
    lead: str = ""

    def standing_for(self, said: str) -> str:
        """The document's own words for `said`: this sentence, and the lead if it draws on that."""
        borrowed = (_words(said) - _words(str(self))) & _words(self.lead)
        return str(self._replace(text=f"{self.lead} {self.text}") if borrowed else self)

    def __str__(self) -> str:
        return f"{self.title}: {self.text}" if self.title else self.text


class Sentence(NamedTuple):
    """A sentence, and its place in the text that it came from."""

    text: str
    start: int
    end: int

    def restates_until(self, original: str) -> int:
        """Where its last word ends that `original` has and that it had not said yet."""
        unsaid, end = _words(original), self.start
        for match in _WORD.finditer(self.text):
            if (word := _words(match[0])) & unsaid:
                unsaid, end = unsaid - word, self.start + match.end()
        return end

    def source_among(self, sources: Iterable[Source]) -> tuple[Source | None, float]:
        """The source that this restates best, and how well, up to 1. None if it restates none.

        The score is the share of its words that the source, its title or its lead has. It is
        lowered if those are fewer than four and the source has more, as in a bare answer.
        """
        said = _words(self.text)
        scored = ((source, _support(said, source)) for source in sources)
        source, support = max(scored, key=lambda pair: pair[1], default=(None, (0.0,)))
        return (source, support[0]) if support[0] else (None, 0.0)


def unwrapped(text: str) -> str:
    """The text with a space for each line break that plainly falls inside a sentence.

    A doubtful break stays, since two facts that were joined would support a false mix of them.
    """
    runs: list[list[str]] = []
    for line in text.splitlines(keepends=True):
        if runs and _goes_on(runs[-1], line.strip()):
            runs[-1].append(line)
        else:
            runs.append([line])
    parts = []
    for run in runs:  # Lines that reach no full stop may be a list
        last = max((number for number, line in enumerate(run) if _has_stop(line)), default=0)
        parts += [line.rstrip().ljust(len(line)) for line in run[:last]] + run[last:]
    return "".join(parts)


def sentences_in(text: str) -> list[Sentence]:
    """A line's end closes a sentence too. An initial, a "Dr." or a list's number does not."""
    found, start = [], 0
    for match in _END.finditer(text):
        piece = text[start : match.end()]
        if match[0] and _ABBREVIATION.search(piece):
            continue
        if sentence := piece.strip():
            first = start + len(piece) - len(piece.lstrip())
            found.append(Sentence(sentence, first, first + len(sentence)))
        start = match.end()
    return found


def _has_stop(line: str) -> bool:
    return any(not _ABBREVIATION.search(line[: stop.end()]) for stop in _STOP.finditer(line))


def _goes_on(run: list[str], line: str) -> bool:
    before = run[-1].strip()
    if not before or not line or _CLOSED.search(before) or _ITEM.match(line):
        return False
    opening = run[0].lstrip()[0]
    is_prose = not (opening.islower() or opening == "#") or _has_stop(run[0])
    return is_prose and bool(line[0].islower() or _UNFINISHED.search(before))


def _words(text: str) -> Counter[str]:
    words = _WORD.findall(text.lower())
    return Counter(_INFLECTION.sub("", word) for word in words if word not in FUNCTION_WORDS)


def _support(said: Counter[str], source: Source) -> tuple[float, ...]:
    """The score, and for a tie the number and share of the source's own words that were said."""
    own = _words(source.text)
    shared = (said & (own | _words(source.title) | _words(source.lead))).total()
    of_own = (said & own).total()
    if not of_own or shared < max(min(_LEAST_WORDS, own.total()), _LEAST_PRECISION * said.total()):
        return (0.0,)
    fullness = min(1.0, shared / min(_ENOUGH_WORDS, own.total()))
    return fullness * shared / said.total(), of_own, of_own / own.total()
