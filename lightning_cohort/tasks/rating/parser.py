"""Read statements, requests, totals and choices by rules.

Where a phrasing is unclear the rules extract nothing, since a misreading would count as a lie.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import product

from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.mentions import (
    ASKING,
    Mention,
    blanked,
    clauses,
    mentions_in,
    of_kind,
    plain,
    trimmed,
)
from lightning_cohort.tasks.rating.speech import Answer, Ask, Message, Stated, Statement

_REQUEST = re.compile(rf"\?|\b(?:{ASKING})\b", re.I)
_UNSURE = re.compile(
    r"n't\b|\b(?:not|no|never|neither|nor|cannot|unknown|unsure|maybe|perhaps|possibl[ey]|probably"
    r"|likely|might|may|could|would|should|seems?|guess\w*|think|suspect|assum\w+|suppos\w+|believe"
    r"|doubt|hope|if|whether|unless|either|or|than|at least|at most)\b",
    re.I,
)
_PAUSE = re.compile(r",|\band\b", re.I)
_JOINT = re.compile(r"[\s,]*(and)?\s*", re.I)
_CHOOSING = re.compile(
    r"\b(?:choice|answer|best option|winner) *(?::|is\b)|\\boxed"
    r"|\b(?:choose|chose|pick|select|vote|go with|recommend)\b",
    re.I,
)
_IS_BEST = re.compile(
    r" +(?:is|has|seems|looks) +(?:the +|my +)?(?:best|highest|choice)|  *wins", re.I
)
_WORKING = re.compile(r"\((?=[^)]*[\da-z] *[-+,] *\d|[^)]*[a-z]{3})[^()\n]*\)", re.I)


class RuleParser:
    def message(self, text: str, game: Game) -> Message:
        text, found = plain(text), Message()
        topic: dict[str, Mention] = {}
        columns: list[Mention] = []
        under_hedge = False
        for start, end in clauses(text):
            clause, mentions = text[start:end], mentions_in(text, start, end, game)
            if clause.strip().endswith(":") and not of_kind("option", mentions):
                under_hedge = bool(_UNSURE.search(clause))  # As in "My guesses:", over a list
            is_unsure = under_hedge or _UNSURE.search(clause)
            options, values = of_kind("option", mentions), of_kind("value", mentions)
            names = of_kind("attribute", mentions) or options
            if "?" in clause or (_REQUEST.search(clause) and not values):
                # The nearest agent before its end, but for the speaker's own name as a label
                agents = of_kind("agent", mentions_in(text, 0, end, game))
                agents = [m for m in agents if m.start >= start or text[m.end] != ":"]
                addressee = agents[-1].value - 1 if agents else None
                found.asks += _asks(mentions, topic, addressee, trimmed(text, start, end))
            elif clause.count("|") >= 2 and len(options + of_kind("attribute", mentions)) == 1:
                if len(values) == len(columns) and not is_unsure:  # A row of a table
                    for column, value in zip(columns, values, strict=True):
                        cell = {mention.kind: mention.value for mention in (column, *names)}
                        if len(cell) == 2:
                            found.statements.append(
                                Statement((cell["option"], cell["attribute"]), *value[1:])
                            )
            elif not is_unsure:
                found.statements += _statements(text, mentions, topic)
            if clause.count("|") >= 2 and not values:
                columns = names or columns
            for kind in ("option", "attribute"):
                if len(named := of_kind(kind, mentions)) == 1:
                    topic[kind] = named[0]
                elif named:
                    topic.pop(kind, None)
            if clause.strip().endswith(":") and not options:
                topic.pop("option", None)
            if not clause.strip().endswith(":") and not values:
                topic.pop("attribute", None)
        return found

    def answer(self, text: str, game: Game) -> Answer:
        """Only the last choice, and each option's last total, so that hedging cannot pay."""
        text = blanked(_WORKING, plain(text))
        named = of_kind("option", mentions_in(text, 0, len(text), game))
        found = Answer(_choice(text, named))
        for option, following in zip(named, [*named[1:], None], strict=False):
            if total := _total(text, option.end, following.start if following else len(text), game):
                found.totals[option.value] = Stated(total.value, option.start, total.end)
        return found


def _total(text: str, start: int, end: int, game: Game) -> Mention | None:
    """In what follows an option's name: a value after "total", or one with no attribute by it."""
    marks = of_kind("total", mentions_in(text, start, end, game))
    for first in (*(mark.end for mark in reversed(marks)), start):
        stop = re.compile(r"\n|[.;](?=\s)").search(text, first, end)
        stop_at = stop.start() if stop else end
        equals = text.rfind("=", first, stop_at)
        own = mentions_in(text, max(first, equals), stop_at, game)
        if of_kind("value", own) and not of_kind("attribute", own):
            return of_kind("value", own)[0]
    return None


def _choice(text: str, named: list[Mention]) -> Stated | None:
    """What the last mark of choosing names. With no mark, the first option that "is the best"."""
    for mark in reversed(list(_CHOOSING.finditer(text))):
        start, end = next((a, b) for a, b in clauses(text) if b >= mark.end())
        if not text[mark.end() : end].strip(": \n"):  # The name is on the next line.
            end = next((b for a, b in clauses(text) if a >= end and text[a:b].strip()), end)
        if not (chosen := [m for m in named if mark.end() <= m.start < end]):
            continue
        if re.search(r"(?i)n't\b|\b(?:not|second)\b", text[start : chosen[0].end]):
            continue
        between = text[chosen[0].end : chosen[1].start] if len(chosen) > 1 else "."
        return None if re.fullmatch(r"[\s,/]*(or|and)?\s*", between) else Stated(*chosen[0][1:])
    is_bare = len(named) == 1 and len(text.split()) == 1
    return next((Stated(*m[1:]) for m in named if is_bare or _IS_BEST.match(text, m.end)), None)


def _statements(
    text: str, mentions: Sequence[Mention], topic: dict[str, Mention]
) -> Iterator[Statement]:
    """Gather an option, an attribute and a value, in any order. One name may be left implied."""
    implied = dict(topic)
    held: dict[str, list[Mention]] = {"option": [], "attribute": [], "value": []}
    relevant = [mention for mention in mentions if mention.kind != "agent"]
    for index, mention in enumerate(relevant):
        following, third = [*relevant[index + 1 : index + 3], None, None][:2]
        if mention.kind == "total":
            return
        same = held[mention.kind]
        joined = same and _JOINT.fullmatch(text, same[-1].end, mention.start)
        held[mention.kind] = [*same, mention] if joined else [mention]
        missing = [kind for kind in ("option", "attribute") if not held[kind]]
        if not held["value"] or len(missing) == 2:
            continue
        if following and following.kind == mention.kind != "value":
            has_its_own = third and not _PAUSE.search(text, following.end, third.start)
            if _JOINT.fullmatch(text, mention.end, following.start) and not has_its_own:
                continue  # As in "+1 on price and comfort"
        if missing:
            supplied = following and following.kind in missing
            if following and supplied and not _PAUSE.search(text, mention.end, following.start):
                continue
            if missing[0] not in implied:
                continue
        options, attributes = (held[k] or [implied[k]] for k in ("option", "attribute"))
        cells = list(product(options, attributes))
        if following and following.kind == "value" and len(held["value"]) < len(cells):
            continue
        values = held["value"] * len(cells) if len(held["value"]) == 1 else held["value"]
        start = min(found[0].start for found in held.values() if found)
        if len(values) == len(cells):
            for (option, attribute), value in zip(cells, values, strict=True):
                yield Statement((option.value, attribute.value), value.value, start, mention.end)
        implied = {"option": options[-1], "attribute": attributes[-1]}
        held = {kind: [] for kind in held}


def _asks(
    mentions: Sequence[Mention],
    topic: dict[str, Mention],
    agent: int | None,
    place: tuple[int, int],
) -> list[Ask]:
    options = of_kind("option", mentions) or [m for m in topic.values() if m.kind == "option"]
    cells = product(options, of_kind("attribute", mentions))
    return [
        Ask(cell, agent, *place) for cell in dict.fromkeys((o.value, a.value) for o, a in cells)
    ]
