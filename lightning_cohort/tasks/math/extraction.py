"""Pick the text of the final mathematical answer out of a reply."""

import re
from collections.abc import Callable
from itertools import pairwise

from lightning_cohort.tasks.math.spelling import (
    DECIMAL,
    FUNCTIONS,
    SCALE,
    canonical,
    plain_words,
    to_ascii,
)
from lightning_cohort.tasks.replies import boxes, enclosed, stated

MAX_LENGTH = 2000
"""The most characters in an answer. It bounds the time that a collapsed reply can cost."""

_GROUP = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_LATEX = rf"(?:\\[dt]?frac{_GROUP}{_GROUP}|\\sqrt{_GROUP}|\\pi\b)"
# It takes all of 4:30 or 2,5, since a fragment could match a label by chance.
_NUMERAL = (
    rf"\$?{DECIMAL}(?:[eE][-+]?\d+| \d+/\d+|/\d+|\^(?:-?\d+|{_GROUP})|(?:[,:]\d+)+)?"
    rf"(?:%| ?{SCALE})?"
)
# Digits in an exponent, an index or braces are part of something else.
_NUMBER = rf"(?<![A-Za-z\d_.^{{])(?:(?<![)\]])-)?(?:{_NUMERAL}{_LATEX}*|{_LATEX}+)"
# A dollar sign opens a formula only where it cannot be money, as in "$5 and $6".
_FORMULA = (
    r"\$\$(?P<a>[^$]{1,500})\$\$|\\\[(?P<b>.{1,500}?)\\\]|\\\((?P<c>.{1,500}?)\\\)"
    r"|(?<!\\)\$(?![\s$])(?P<d>(?:\\\$|[^$\n]){1,500}?)(?<![\s\\=])\$(?![\d<])"
    # With spaces inside the signs, it is a formula only if it has no words.
    r"|(?<![\\\d])\$(?P<e>(?:\\[A-Za-z]++|\\[^$\n]|[A-Za-z]{1,2}(?![A-Za-z])|[^$\n\\A-Za-z]){1,500}+)"
    r"(?<![=+*/-] )(?<!=)\$(?! ?[\d<.]?\d| ?<)"
)
_VALUE = re.compile(rf"{_FORMULA}|(?P<number>{_NUMBER})", re.DOTALL)
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_WORD_OR_LATEX = re.compile(
    rf"{_GROUP}|\\[A-Za-z]+|(?<!\S)(?P<word>\(?(?!{FUNCTIONS}|{SCALE})[A-Za-z]{{2,}})"
)
_REASON = re.compile(
    r",?\s\(?(?:because|since|as|which)\s|,\s+[A-Za-z]{2}(?!.*=)"
    r"|(?<=[a-z]{2})\s(?:\([^()=]*\)|(?:after|in|over) \S+ \w+)\.?$"
)
_TIMES = r"\*|\\times|\\cdot|\\div"
_ARITHMETIC = re.compile(rf"[-+]?{DECIMAL}(?:(?:[-+]|{_TIMES})[-+]?{DECIMAL})+")
_MATH_MARKUP = re.compile(r"[\s$*{}]|\\(?:[()\[\],; ]|q?quad|text)")
# What stands between two boxes of one answer. A bare "or" offers a second guess.
_JOINER = re.compile(r"(?:[,;、]|,?(?:and|和))(?:\w{1,2}(?:_\w)?=)?|,?(?:or|或)\w{1,2}(?:_\w)?=")


def marked_answer(text: str, finished: bool = True) -> str | None:
    """The last marked answer; "" where a mark was opened and never completed."""
    text = to_ascii(text)
    if (content := enclosed(text)) is not None:
        if len(content) > MAX_LENGTH:
            return ""
        return ", ".join(_joined_boxes(text)) or _result(tidy(content))
    for statement in stated(text, finished):
        if answer := _bare_value(statement):
            return answer
        if _VALUE.search(statement):
            break  # Working follows this mark, so any earlier mark is not the final answer.
    return None


def unmarked_answer(text: str) -> str | None:
    """A value in bold on the last line, or else the reply's last formula or number."""
    text = to_ascii(text).strip()
    for bold in reversed(_BOLD.findall(text.rpartition("\n")[2])):
        if value := _VALUE.match(bold):
            return _value(value)
    values = [m for m in _VALUE.finditer(text) if not text.endswith(" not ", 0, m.start())]
    return _value(values[-1]) if values else None


def mentions(text: str, is_answer: Callable[[str], bool]) -> list[tuple[int, int]]:
    """Where a number or formula is the answer in any spelling, such as $1,000.00 for 1000."""
    spans = []
    for match in _VALUE.finditer(text.replace("\N{MINUS SIGN}", "-")):
        start, end = match.span()
        working, equals, result = match[match.lastgroup or 0].rpartition("=")
        if is_answer(tidy(result[:MAX_LENGTH])):
            spans.append(
                (match.start(match.lastgroup or 0) + len(working) + 1 if equals else start, end)
            )
    return spans


def is_value(statement: str) -> bool:
    """Whether what follows a mark such as "Answer:" is an answer, and not working."""
    return _bare_value(to_ascii(statement)) is not None


def tidy(answer: str) -> str:
    """Remove the emphasis, formula delimiters and full stop around an answer."""
    answer = to_ascii(answer).strip().removesuffix(".").strip("* ").removesuffix(".")
    whole = _VALUE.fullmatch(answer)
    return whole[whole.lastgroup or 0].strip() if whole and not whole["number"] else answer


def is_prose(answer: str) -> bool:
    """A sentence, or an echo of the instruction: the verifier would read either as a product."""
    words = [match for match in _WORD_OR_LATEX.finditer(answer) if match["word"]]
    return len(words) >= 3 or (plain_words(answer) or "").endswith("answer")


def is_unworked(answer: str, question: str) -> bool:
    """Arithmetic left undone, such as "59 + 63": copying the question must not count as right.

    A product of numbers that are not all the question's may be a factorization, and stands.
    """
    value = re.sub(r"[\s(){}\[\]]", "", canonical(answer.rpartition("=")[2]))
    if not _ARITHMETIC.fullmatch(value):
        return False
    operands = set(re.findall(DECIMAL, value))
    return not re.search(_TIMES, value) or operands <= set(re.findall(DECIMAL, question))


def _joined_boxes(text: str) -> list[str]:
    """The contents of the last boxes, if only "and" or commas stand between them."""
    parts: list[str] = []
    for (start, _, last), (_, end, earlier) in pairwise(boxes(text)):
        gap = _MATH_MARKUP.sub("", text[end:start])
        if last and (name := re.match(r"\w+ ?=", last)) and gap.endswith("or"):
            gap += name[0].replace(" ", "")
        if not (last and earlier and _JOINER.fullmatch(gap)):
            break
        parts += [earlier] if parts else [last, earlier]
    return list(dict.fromkeys(_result(tidy(part)) for part in reversed(parts)))


def _bare_value(statement: str) -> str | None:
    """The value that a statement opens with, if no more than a unit or a reason follows it."""
    statement = statement.replace("**", "").strip()
    first = _VALUE.match(statement)
    if first and not first["number"]:
        head, tail = _value(first), _REASON.split(statement[first.end() :])[0]
    else:
        statement = _REASON.split(statement)[0].rstrip("!")
        words = (match for match in _WORD_OR_LATEX.finditer(statement) if match["word"])
        end = next((word.start() for word in words), len(statement))
        head, tail = tidy(statement[:end].rstrip(", ")), statement[end:]
        if _result(head) != head or "<<" in head:
            return None
    if re.search(r"(?<!\^)\d", tail) or len(tail.split()) > 3 or not re.search(r"\w", head):
        return None
    return None if tail and head in ("a", "A", "I") else head


def _value(match: re.Match[str]) -> str:
    return _result(tidy(match[match.lastgroup or 0]))


def _result(formula: str) -> str:
    """The 5 of "2 + 3 = 5". An equation with variables is an answer as a whole."""
    working, _, result = formula.rpartition("=")
    is_list = re.search(r",(?!\d{3})|\\text", working)
    has_variables = is_list or re.search(r"[A-Za-z<>]", re.sub(r"\\[A-Za-z]+", "", formula))
    return formula if has_variables or not working else result.strip()
