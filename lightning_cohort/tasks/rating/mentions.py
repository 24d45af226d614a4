"""The clauses of a text, and the names and numbers in them."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from lightning_cohort.tasks.rating.game import Game

# Each character is replaced by one other, so that offsets stay valid.
_PLAIN = str.maketrans(
    {"\N{RIGHT SINGLE QUOTATION MARK}": "'", "\N{FULLWIDTH PLUS SIGN}": "+"}
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2212\ufe63\uff0d", "-")
    | dict.fromkeys("*_`$\u00a0\u202f", " ")
)
# A sign that markup or a space parts from its digit, as in -**1** or "is - 1"
_LOOSE_SIGN = re.compile(
    r"(?P<sign>[-+\u2010-\u2013\u2212])(?P<gap>[*_`${}]{1,6}|(?:(?<=[:=] .)|(?<=\bis .)"
    r"|(?<=\brated .)) )(?=\d)"
)
_WORDS = {"plus one": 1, "positive one": 1, "minus one": -1, "negative one": -1, "zero": 0}
_VALUE = (
    r"(?:(?<!\d)[-+]|\b(?:minus|negative) +|(?<![\w./-]))\d{1,3}(?![\w/%]|[.-]\d)"
    rf"|\b(?:{'|'.join(_WORDS)})\b"
)
# Numbers that are not ratings, and phrases that only look like hedges
_NOISE = re.compile(
    r"^[ \t]*\d+[.)](?= +\S)|\b(?:message|turn|round|step|fact|item|option) +#?\d+(?: +of +\d+)?"
    r"|(?:^|(?<=[.!?;] ))[ \t-]*+(?:(?!agent)[a-z]+ )?[(\[#]?\d+[:)\]](?= +[a-z]|$)"
    r"|\b(?:no|without(?: a| any)?) (?:doubt|question|wonder|mistake|surprise)\b"
    r"|\bnot (?:only|surprisingly)\b|\bno(?=[,!:])"
    r"|(?<![-+])(?<!\ba )\b(?!0 rating\b)\d+ +(?:ratings?|options?|attributes?|agents?|messages?)\b"
    r"|\b(?:you|they|others) +(?:(?:may|might|do) +not|don't)(?: +(?:know|have))?(?= *[:.])"
    r"|, *which\b(?! (?:is|was) (?:false|wrong|untrue|incorrect|not true|a lie)| I made up)"
    r"[^\d.?\n]{0,200}+(?=[.\n]|\Z)"
    r"|\b\w++:? ++(?:is +)?\(?(?:unknown|n/a|not (?:yet )?(?:known|given|available|provided))\b",
    re.I | re.M,
)
ASKING = (
    r"what|how|(?:can|could|would|will|do|does) (?:you|any|some)|please|tell me"
    r"|i need|i'd like|i would like"
)
_CLAUSE_END = re.compile(
    r"\n|(?<![.!?;])[.!?;]++(?=\s|\Z)|\b(?:but|however|while|whereas|because|although|though|so)\b"
    r"|(?<!agent \d)(?<!agent\d)"
    rf"(?:,|\band\b|\N{{EM DASH}}| - )(?= *+(?:and ++)?(?:agent *\d+ *+,? *+)?(?:{ASKING}))",
    re.I,
)


class Mention(NamedTuple):
    kind: str  # option, attribute, value, agent or total
    value: int
    start: int
    end: int


def normalize_text(text: str) -> str:
    text = _LOOSE_SIGN.sub(lambda match: " " * len(match["gap"]) + match["sign"], text)
    text = re.sub(r"(?<=[ (])\N{EM DASH}(?=\d)", "-", text)
    return _NOISE.sub(lambda match: " " * len(match.group()), text.translate(_PLAIN))


@lru_cache(maxsize=4)
def clauses(text: str) -> list[tuple[int, int]]:
    return list(pairwise([0, *(match.end() for match in _CLAUSE_END.finditer(text)), len(text)]))


def sentence_at(text: str, place: int) -> tuple[int, int]:
    """The start and end of the sentence or line that holds a place."""
    start = 0
    for mark in re.finditer(r"\n|[.!?](?=\s)", text):
        if mark.end() > place:
            return trimmed(text, start, mark.end())
        start = mark.end()
    return trimmed(text, start, len(text))


def trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    clause = text[start:end]
    return end - len(clause.lstrip()), start + len(clause.rstrip())


def mentions_in(text: str, start: int, end: int, game: Game) -> list[Mention]:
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
        found.append(Mention(kind, value, *match.span()))
    return found


@lru_cache(maxsize=256)
def _pattern(options: tuple[str, ...], attributes: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(
        rf"\b(?P<option>{'|'.join(options)})\b|\b(?P<attribute>{'|'.join(attributes)})\b"
        rf"|\b(?P<agent>agent *\d{{1,3}})\b|\b(?P<total>totals?|sums?|overall)\b"
        rf"|(?P<value>{_VALUE})",
        re.I | re.ASCII,
    )


def of_kind(kind: str, mentions: Sequence[Mention]) -> list[Mention]:
    return [mention for mention in mentions if mention.kind == kind]
