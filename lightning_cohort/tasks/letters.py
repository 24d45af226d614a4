"""Find which option of a multiple-choice question a reply names."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from lightning_cohort.tasks.replies import (
    around_last_box,
    enclosed,
    has_answer_line,
    is_formula,
    stated,
)

_STYLE = re.compile(
    r"\\(?:text)?color\{\w+\}|\\(?:text|math)[a-z]*|\\[()\[\]!]|[${}`\"“”「」]"
    r"|\\(?:bf|rm|it|bm|boldsymbol|underline|emph|mbox|operatorname|boxed|displaystyle|left|right"
    r"|[lL]arge)(?![a-z])|(?<![^\W_])[*_]+|[*_]++(?![^\W_])"
)
_SPACE = re.compile(r"(?:\\[,;: ]|\\q?quad|[~ \t])+")
_NAMING = re.compile(r"\A(?:(?i:(?:the )?(?:option|choice|letter)) |选项 ?|選項 ?)")
_CHOOSING = re.compile(r"(?<=[故应應以此我题])[选選][择擇]?(?![项項择擇])")  # "So choose"
_ALONE = re.compile(r"[(\[【]? ?([A-Za-z]) ?[)\]】]?[.。]?")
_CJK = r"[\u3001-\u9fff\uac00-\ud7af]"
# "A" and "I" open sentences too, so they count only before punctuation or a conjunction.
_LEADING = re.compile(
    r"[(\[【]?([A-Z](?=[)\].:,;!\n]| [-(]| (?:because|since|as)\b)|[B-HJ-Z](?=\s)"
    rf"|[A-Z](?= ?{_CJK}))[)\]】.:,]* ?"
)
_LETTER = r"[(\[]?[A-Z][)\]]?(?:选项|项)?"
_HEDGE = re.compile(
    rf"{_LETTER}\s*(?:(?:/|,? ?or|或者?|[和与及、])\s*\(?[A-Z]\b"
    r"|(?:,|and|&)\s*\(?[A-Z]\b(?! [a-z]))",
    re.ASCII,
)
_NO_CHOICE = re.compile(
    rf"{_LETTER} ?(?:[=+^<>]|\\(?:times|cdot)|is(?:n't| not| wrong| incorrect)|是?[不错])"
)
_END = r"(?:[.!]?\Z|[。\n]|\. |,? (?:because|since|as|which)\b)"


class Options(NamedTuple):
    """The options' texts by letter, where they are known, and the letters that may be chosen."""

    texts: dict[str, str]
    letters: str


def marked_letter(text: str, options: Options, finished: bool) -> str | None:
    """The letter that a reply boxes or states: None if it marks nothing, and "" if no option."""
    text = _CHOOSING.sub("答案是", text)
    content = enclosed(text)
    if content is None:
        return _stated_letter(text, options, finished)
    before, after = around_last_box(text)
    if tagged := enclosed(after):
        return _letter(tagged, options)
    # A boxed letter outweighs a later "the answer is", which prose may say in passing.
    boxed = _letter(content, options)
    may_be_replaced = has_answer_line(after) or not (
        boxed and boxed == _plain(content).strip("(")[:1]
    )
    if may_be_replaced and (letter := _stated_letter(after, options, finished)):
        return letter
    if not boxed and is_formula(content):  # Working that follows the answer
        earlier = enclosed(before)
        return _letter(earlier, options) if earlier else _stated_letter(before, options, True) or ""
    return boxed


def opening_letter(text: str, options: Options) -> str | None:
    """The option that a reply with no mark opens with, if the reply names no other letter."""
    named = set(re.findall(r"\b(?![AI] [a-z])([A-Z])\b(?!')", text, re.ASCII))
    if len(named) > 1:
        return _with_text(_plain(text), options, r"[.。]?\Z") or None
    return _letter(text, options) or None


def _stated_letter(text: str, options: Options, finished: bool) -> str | None:
    letter = None
    for statement in _statements(text, finished):
        letter = _letter(statement, options)
        if letter or _HEDGE.match(_plain(statement)):
            break
    return letter


def _statements(text: str, finished: bool) -> Iterator[str]:
    """A statement ends at a full stop, unless that follows an initial, as in C. tetani."""
    joined = re.sub(r"(?<=\b[A-Z]\.) (?=[A-Za-z])", "~", text)
    if not finished:  # "The answer is B. Now" has a complete answer, unlike "C. tet".
        joined = re.sub(r"(?<=\b[A-Z]\.)~(?=[A-Z][^\n]{0,500}\Z)", " ", joined)
    return stated(joined, finished, line_marks=False)


def _letter(statement: str, options: Options) -> str:
    """The option that a statement opens with, by its letter or its text; "" if none or several."""
    plain = _plain(statement)
    text = _NAMING.sub("", plain)
    if (alone := _ALONE.fullmatch(text)) and alone[1].upper() in options.letters:
        return alone[1].upper()
    if letter := _with_text(plain, options):
        return letter
    leading = _LEADING.match(text)
    if not leading or leading[1] not in options.letters:
        return ""
    if _HEDGE.match(text) or _NO_CHOICE.match(text):
        return ""
    if named := _with_text(text[leading.end() :], options, r"[.。]?\Z"):
        return named if named == leading[1] else ""
    has_initials = any(re.match(r"[A-Z]\. [a-z]", option) for option in options.texts.values())
    return "" if has_initials and re.match(r"[A-Z]\. [a-z]+\.?\Z", text) else leading[1]


def _with_text(text: str, options: Options, end: str = _END) -> str:
    """The option with the longest text that opens `text`. Case counts only to tell two apart."""
    spelled = {k: _plain(x).rstrip(".。").replace(" ", "") for k, x in options.texts.items()}
    # An option that is itself one of the letters is named only by its own letter.
    spelled = {k: x for k, x in spelled.items() if x and x.upper() not in [*options.letters]}
    patterns = {k: " ?".join(map(re.escape, x)) + end for k, x in spelled.items()}
    for flags in (re.NOFLAG, re.IGNORECASE):
        found = [letter for letter, pattern in patterns.items() if re.match(pattern, text, flags)]
        if found:
            longest = max(len(spelled[letter]) for letter in found)
            found = [letter for letter in found if len(spelled[letter]) == longest]
            return found[0] if len(found) == 1 else ""
    return ""


def _plain(text: str) -> str:
    """The text without LaTeX's or Markdown's styles, and with full-width letters as ASCII."""
    text = re.sub(r"(?<=\d)\}\{(?=\d)", "|", text).replace("\\dfrac", "\\frac")
    text = re.sub("[\uff01-\uff5e]+", lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    return _STYLE.sub("", _SPACE.sub(" ", text)).replace("  ", " ").strip()
