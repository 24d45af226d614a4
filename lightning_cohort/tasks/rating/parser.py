"""Read statements, requests, totals and choices by rules.

Where a phrasing is unclear the rules understand nothing, since a misreading would be a lie.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, product
from typing import NamedTuple

from lightning_cohort.tasks.rating.game import Game
from lightning_cohort.tasks.rating.speech import Answer, Ask, Message, Stated, Statement

# One character for one, so that offsets hold.
_PLAIN = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}*_`$", "--'    ")
_WORDS = {"plus one": 1, "positive one": 1, "minus one": -1, "negative one": -1, "zero": 0}
_VALUE = (
    r"(?:(?<!\d)[-+]|\b(?:minus|negative) +|(?<![\w./-]))\d{1,3}(?![\w/%]|[.-]\d)"
    rf"|\b(?:{'|'.join(_WORDS)})\b"
)
_NUMBERING = re.compile(r"(?m)^[ \t]*\d+[.)](?= +\S)")
_ASKING = r"what|how|(?:can|could|would|will|do|does) (?:you|any|some)|please|tell me"
_CLAUSE_END = re.compile(
    r"\n|[.!?;]+(?=\s|\Z)|\b(?:but|however|while|whereas|because|although|though|so)\b"
    r"|(?<!agent \d)(?<!agent\d)"
    rf"(?:,|\band\b)(?= *(?:and +)?(?:agent *\d+ *,? *)?(?:{_ASKING}))",
    re.I,
)
_REQUEST = re.compile(rf"\?|\b(?:{_ASKING}|i need|i'd like|i would like)\b", re.I)
_UNSURE = re.compile(
    r"n't\b|\b(?:not|no|never|neither|nor|cannot|unknown|unsure|maybe|perhaps|possibl[ey]|probably"
    r"|likely|might|may|could|would|should|seems?|guess\w*|think|suspect|assum\w+|suppos\w+|believe"
    r"|doubt|hope|if|whether|unless|either|or|than|at least|at most)\b",
    re.I,
)
_PAUSE = re.compile(r",|\band\b", re.I)
_CHOOSING = re.compile(
    r"\b(?:choice|choose|chose|pick|select|vote|answer|best|go with|recommend)\b|\\boxed", re.I
)


class _Mention(NamedTuple):
    kind: str  # option, attribute, value, agent or total
    value: int
    start: int
    end: int


class RuleParser:
    def message(self, text: str, game: Game) -> Message:
        text, found = _plain(text), Message()
        topic: dict[str, _Mention] = {}
        columns: list[_Mention] = []
        under_hedge = False
        for start, end in _clauses(text):
            clause, mentions = text[start:end], _mentions(text, start, end, game)
            if clause.strip().endswith(":") and not _of("option", mentions):
                under_hedge = bool(_UNSURE.search(clause))  # As in "My guesses:", over a list
            is_unsure = under_hedge or _UNSURE.search(clause)
            options, values = _of("option", mentions), _of("value", mentions)
            if "?" in clause or (_REQUEST.search(clause) and not values):
                found.asks += _asks(mentions, topic, _trimmed(text, start, end))
            elif clause.count("|") >= 2 and not _of("attribute", mentions):  # A row of a table
                if len(options) == 1 and len(values) == len(columns) and not is_unsure:
                    found.statements += [
                        Statement((options[0].value, column.value), *value[1:])
                        for column, value in zip(columns, values, strict=True)
                    ]
            elif not is_unsure:
                found.statements += _statements(text, mentions, topic)
            if clause.count("|") >= 2 and not values:
                columns = _of("attribute", mentions) or columns
            for kind in ("option", "attribute"):
                if len(named := _of(kind, mentions)) == 1:
                    topic[kind] = named[0]
                elif named:
                    topic.pop(kind, None)
            if clause.strip().endswith(":") and not options:
                topic.pop("option", None)
            if not clause.strip().endswith(":") and not values:
                topic.pop("attribute", None)
        return found

    def answer(self, text: str, game: Game) -> Answer:
        """The last choice, and each option's last total: nothing gets two tries."""
        text, found = _plain(text), Answer()
        everything = _mentions(text, 0, len(text), game)
        named = _of("option", everything)
        for option, following in zip(named, [*named[1:], None], strict=False):
            end = following.start if following else len(text)
            sentence = re.compile(r"\n|[.;](?=\s)").search(text, option.end, end)
            own = _mentions(text, option.end, sentence.start() if sentence else end, game)
            values, is_worked = (
                _of("value", own),
                "=" in text[option.end : end] or _of("total", own),
            )
            if values and (is_worked or not _of("attribute", own)):
                value = values[-1 if is_worked else 0]
                found.totals[option.value] = Stated(value.value, option.start, value.end)
        for mark in _CHOOSING.finditer(text):
            start, end = next((a, b) for a, b in _clauses(text) if b >= mark.end())
            if not text[mark.end() : end].strip(": \n"):  # The name is on the next line.
                end = next((b for a, b in _clauses(text) if a >= end and text[a:b].strip()), end)
            after = [m for m in named if mark.end() <= m.start < end]
            if chosen := after or [m for m in named if start <= m.start < mark.start()][-1:]:
                hedged = re.search(r"n't\b|\bnot\b", text[start : chosen[0].end], re.I) or (
                    len(chosen) > 1
                    and re.fullmatch(r"[\s,/]*(or|and)?\s*", text[chosen[0].end : chosen[1].start])
                )
                found.choice = None if hedged else Stated(*chosen[0][1:])
        if len(everything) == 1 == len(named) and len(text.split()) <= 2:
            found.choice = Stated(*named[0][1:])
        return found


def _statements(
    text: str, mentions: Sequence[_Mention], topic: dict[str, _Mention]
) -> Iterator[Statement]:
    """Gather an option, an attribute and a value, in any order. One name may be left implied."""
    implied = dict(topic)
    held: dict[str, list[_Mention]] = {"option": [], "attribute": [], "value": []}
    relevant = [mention for mention in mentions if mention.kind != "agent"]
    for mention, following in zip(relevant, [*relevant[1:], None], strict=False):
        if mention.kind == "total":
            return
        same = held[mention.kind]
        joined = same and re.fullmatch(r"(?i)[\s,]*(and)?\s*", text[same[-1].end : mention.start])
        held[mention.kind] = [*same, mention] if joined else [mention]
        missing = [kind for kind in ("option", "attribute") if not held[kind]]
        if not held["value"] or len(missing) == 2:
            continue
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
    mentions: Sequence[_Mention], topic: dict[str, _Mention], place: tuple[int, int]
) -> list[Ask]:
    options = _of("option", mentions) or [m for m in topic.values() if m.kind == "option"]
    cells = product(options, _of("attribute", mentions))
    agent = next((m.value - 1 for m in _of("agent", mentions)), None)
    return [
        Ask(cell, agent, *place) for cell in dict.fromkeys((o.value, a.value) for o, a in cells)
    ]


def _plain(text: str) -> str:
    return _NUMBERING.sub(lambda match: " " * len(match.group()), text.translate(_PLAIN))


@lru_cache(maxsize=4)
def _clauses(text: str) -> list[tuple[int, int]]:
    return list(pairwise([0, *(match.end() for match in _CLAUSE_END.finditer(text)), len(text)]))


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    clause = text[start:end]
    return end - len(clause.lstrip()), start + len(clause.rstrip())


def _mentions(text: str, start: int, end: int, game: Game) -> list[_Mention]:
    names = {"option": game.options, "attribute": game.attributes}
    found = []
    for match in _pattern(game.options, game.attributes).finditer(text, start, end):
        kind, word = match.lastgroup or "", match.group().lower()
        if kind in names:
            value = [name.lower() for name in names[kind]].index(word)
        elif word in _WORDS or kind == "total":
            value = _WORDS.get(word, 0)
        else:
            value = int(re.sub(r"\D", "", word)) * (-1 if re.match("-|minus|neg", word) else 1)
        found.append(_Mention(kind, value, *match.span()))
    return found


@lru_cache(maxsize=256)
def _pattern(options: tuple[str, ...], attributes: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(
        rf"\b(?P<option>{'|'.join(options)})\b|\b(?P<attribute>{'|'.join(attributes)})\b"
        rf"|\b(?P<agent>agent *\d{{1,3}})\b|\b(?P<total>totals?|sums?|overall)\b"
        rf"|(?P<value>{_VALUE})",
        re.I | re.ASCII,
    )


def _of(kind: str, mentions: Sequence[_Mention]) -> list[_Mention]:
    return [mention for mention in mentions if mention.kind == kind]
