"""Find which option of a multiple-choice question a reply names."""

import re
import unicodedata
from functools import lru_cache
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
# A sentence that opens with "If ..." or "Many people ..."
_SUPPOSING = re.compile(
    r"(?<![^。\s:\uff1a])(?:如果|假如|假设|若|(?:[很许]多|不少|有[些的]?)(?:人|同学))[^。\n]*"
)
_ALONE = re.compile(r"[(\[【]? ?([A-Za-z]) ?[)\]】]?[.。]?")
_CJK = r"[\u3001-\u9fff\uac00-\ud7af]"
# "A" and "I" open sentences too, so they count only before punctuation or a conjunction.
_LEADING = re.compile(
    r"[(\[【]?([A-Z](?=[)\].:,;!\n]| [-(+<>]| (?:because|since|as)\b)|[B-HJ-Z](?=\s)"
    rf"|[A-Z](?= ?{_CJK}))[)\]】.:,]* ?"
)
_LETTER = r"[(\[]?[A-Z][)\]]?(?:选项|项)?"
_HEDGE = re.compile(
    rf"{_LETTER}\s*(?:(?:/|,? ?or|或者?|[和与及、])\s*\(?[A-Z]\b"
    r"|(?:[,;&]|and)\s*\(?[A-Z]\b(?! [a-z]))",
    re.ASCII,
)
_ITEM = re.compile(r"[^\w\n]*(?:and |[和与及])?\(?([A-Z])(?![A-Za-z\d])[)\]】.:]* ?")
_OR_ANOTHER = re.compile(
    r"(?:(?!\b(?:not|neither|because|since|as|than|unlike|which)\b|(?a:\b[A-Z]\b)|[不因]|\. )"
    r"[^\n]){0,200}?(?:\b(?:or|maybe|perhaps|possibly)|或者?) ?(?:option )?"
    r"\(?([A-Z])(?![A-Za-z\d]| [a-z])"
)
# What an option says may be other letters, as in "D (A and B)".
_GLOSSED = re.compile(r"\(?[A-Z](?:[).:]+ ?\(?| \(| - )")
_NO_CHOICE = re.compile(
    rf"{_LETTER} ?(?:[=+^<>]|\\(?:times|cdot)|is(?:n't| not| wrong| incorrect)|是?[不错])"
)
_END = re.compile(r"[.!]?\Z|[。\n]|\. |,? (?:because|since|as|which)\b")
_LAST = re.compile(r"[.。]?\Z")


class Options(NamedTuple):
    """The options' texts by letter, where they are known, and the letters that may be chosen."""

    texts: dict[str, str]
    letters: str


def marked_letter(text: str, options: Options, finished: bool) -> str | None:
    """The letter that a reply boxes or states: None if it marks nothing, and "" if no option."""
    if text.isascii():
        return _marked_letter(text, options, finished)
    # Chinese explanations say "so choose" in passing, and of what others might choose.
    own = text if enclosed(text) else _SUPPOSING.sub("", text)
    own = own if has_answer_line(own) else _CHOOSING.sub("答案是", own)
    letter = _marked_letter(own, options, finished)
    return letter or _marked_letter(_CHOOSING.sub("答案是", text), options, finished)


def _marked_letter(text: str, options: Options, finished: bool) -> str | None:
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
        return _with_text(_plain(text), options, _LAST) or None
    return _letter(text, options) or None


def _stated_letter(text: str, options: Options, finished: bool) -> str | None:
    # A statement ends at a full stop, unless that follows an initial, as in C. tetani.
    joined = re.sub(r"(?<=\b[A-Z]\.) (?=[A-Za-z])", "~", text)
    if not finished:  # "The answer is B. Now" has a complete answer, unlike "C. tet".
        joined = re.sub(r"(?<=\b[A-Z]\.)~(?=[A-Z][^\n]{0,500}\Z)", " ", joined)
    letter = None
    for statement in stated(joined, finished, line_marks=False):
        letter = _letter(statement, options)
        if letter or _hedges(_NAMING.sub("", _plain(statement)), options):
            break
    return letter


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
    if named := _with_text(text[leading.end() :], options, _LAST):
        return named if named == leading[1] else ""
    rest = _without_own_text(text[leading.end() :], leading[1], options)
    is_repeated = rest != text[leading.end() :]
    if _NO_CHOICE.match(leading[1] + rest if is_repeated and _NO_CHOICE.match(text) else text):
        return ""
    if _hedges(text, options):
        return ""
    has_initials = any(re.match(r"[A-Z]\. [a-z]", option) for option in options.texts.values())
    return "" if has_initials and re.match(r"[A-Z]\. [a-z]+\.?\Z", text) else leading[1]


def _hedges(text: str, options: Options) -> bool:
    """Whether it offers several options, as "A or B", "A; B; C" and "A. red, B. blue" do."""
    if _HEDGE.match(text):
        return True
    if (glossed := _GLOSSED.match(text)) and _HEDGE.match(text, glossed.end()):
        return False
    listed: list[str] = []
    while len(listed) < len(options.letters) and (item := _ITEM.match(text)):
        listed.append(item[1])
        text = _without_own_text(text[item.end() :], item[1], options)
        if (other := _OR_ANOTHER.match(text)) and other[1] in options.letters:
            return True
    is_all = not re.match(r"[^\w\n]*\w", text) or bool(_ITEM.match(text))
    return is_all and len({*listed} & {*options.letters}) > 1


def _without_own_text(text: str, letter: str, options: Options) -> str:
    rest = _after(text, _spelled(options.texts.get(letter, "")))
    return text if rest is None or re.match(r"[A-Za-z\d]", rest) else rest


def _with_text(text: str, options: Options, end: re.Pattern[str] = _END) -> str:
    """The option with the longest text that opens `text`. Case counts only to tell two apart."""
    found = {}
    for letter, option in options.texts.items():
        spelled = _spelled(option)
        # An option that is itself one of the letters is named only by its own letter.
        is_letter = len(spelled) == 1 and spelled.upper() in options.letters
        if not is_letter and (rest := _after(text, spelled)) is not None and end.match(rest):
            found[letter] = (text.replace(" ", "").startswith(spelled), len(spelled))
    best = [letter for letter, rank in found.items() if rank == max(found.values())]
    return best[0] if len(best) == 1 else ""


def _after(text: str, spelled: str) -> str | None:
    """What follows an option's text, if that opens `text` in any case and with any spaces."""
    if not spelled or text.replace(" ", "")[: len(spelled)].lower() != spelled.lower():
        return None
    return re.sub(rf"\A(?: *+[^ ]){{{len(spelled)}}}", "", text, count=1)


@lru_cache(maxsize=1 << 12)
def _spelled(option: str) -> str:
    return _plain(option).rstrip(".。").replace(" ", "")


def _plain(text: str) -> str:
    """The text without LaTeX's or Markdown's styles, and with full-width letters as ASCII."""
    text = re.sub(r"(?<=\d)\}\{(?=\d)", "|", text).replace("\\dfrac", "\\frac")
    text = re.sub("[\uff01-\uff5e]+", lambda wide: unicodedata.normalize("NFKC", wide[0]), text)
    return _STYLE.sub("", _SPACE.sub(" ", text)).replace("  ", " ").strip()
