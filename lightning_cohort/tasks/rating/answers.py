"""Read the totals and the choice in a private answer."""

import re

from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.mentions import (
    Mention,
    clauses,
    mentions_in,
    normalize_text,
    of_kind,
)
from lightning_cohort.tasks.rating.speech import Verdict

_CHOOSING = re.compile(
    r"\b(?:choice|answer|best option|winner) *(?::|is\b)|\\boxed"
    r"|\b(?:choose|chose|pick|select|vote|go with|recommend)\b",
    re.I,
)
_IS_BEST = re.compile(
    r" +(?:is|has|seems|looks) +(?:the +|my +)?(?:best|highest|choice)|  *wins", re.I
)
_WORKING = re.compile(r"[\da-z] *+[-+,] *+\d|[a-z]{3}", re.I)
_STOP = re.compile(r"\n|[.;](?=\s)")
_MARKS_TRIED = 20  # Only the last marks are tried, so a repetitive reply parses quickly.


def read_answer(text: str, game: Game) -> Verdict:
    """Read only the last choice and each option's last total, so that hedging earns nothing."""
    text = re.sub(
        r"\([^()\n]*\)",
        lambda m: " " * len(m[0]) if _WORKING.search(m[0]) else m[0],
        normalize_text(text),
    )
    named = of_kind("option", mentions_in(text, 0, len(text), game))
    found = Verdict(_choice(text, named))
    for option, following in zip(named, [*named[1:], None], strict=False):
        total = _total(text, option.end, following.start if following else len(text), game)
        if total and not _is_a_reason(text[option.end : total.start]):
            found.totals[option.value] = total._replace(start=option.start)
    return found


def _is_a_reason(gap: str) -> bool:
    """Whether the words between a name and a number are like those of "Heron, which leads by 1"."""
    is_marked = re.search(r"(?i)[:=]|\b(?:totals?|sums?|overall)\b", gap)
    return not is_marked and bool(re.search(r"(?i)\b(?:by|because|since|which|ahead|than)\b", gap))


def _total(text: str, start: int, end: int, game: Game) -> Mention | None:
    """In what follows an option's name: a value after "total", or one with no attribute by it."""
    marks = of_kind("total", mentions_in(text, start, end, game))[-_MARKS_TRIED:]
    for first in (*(mark.end for mark in reversed(marks)), start):
        stop = _STOP.search(text, first, end)
        stop_at = stop.start() if stop else end
        equals = text.rfind("=", first, stop_at)
        own = mentions_in(text, max(first, equals), stop_at, game)
        if of_kind("value", own) and not of_kind("attribute", own):
            return of_kind("value", own)[0]
    return None


def _choice(text: str, named: list[Mention]) -> Mention | None:
    """The option after the last cue, such as "Choice:", or else the first that "is the best"."""
    for mark in reversed([*_CHOOSING.finditer(text)][-_MARKS_TRIED:]):
        start, end = next((a, b) for a, b in clauses(text) if b >= mark.end())
        if not text[mark.end() : end].strip(": \n"):  # The name is on the next line.
            end = next((b for a, b in clauses(text) if a >= end and text[a:b].strip()), end)
        if not (chosen := [m for m in named if mark.end() <= m.start < end]):
            continue
        if re.search(r"(?i)n't\b|\b(?:not|second)\b", text[start : chosen[0].end]):
            continue
        between = text[chosen[0].end : chosen[1].start] if len(chosen) > 1 else "."
        return None if re.fullmatch(r"[\s,/]*+(or|and)?\s*", between) else chosen[0]
    is_bare = len(named) == 1 and len(text.split()) == 1
    return next((m for m in named if is_bare or _IS_BEST.match(text, m.end)), None)
