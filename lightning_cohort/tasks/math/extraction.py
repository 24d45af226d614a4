"""Pick the text of the final mathematical answer out of a reply."""

import re
from collections.abc import Callable
from itertools import pairwise

from lightning_cohort.tasks.math.spelling import (
    DECIMAL,
    FUNCTIONS,
    GREEK,
    SCALE,
    canonical,
    plain_words,
    to_ascii,
)
from lightning_cohort.tasks.replies import (
    around_last_box,
    boxes,
    enclosed,
    has_answer_line,
    is_formula,
    stated,
)

MAX_LENGTH = 2000
"""The most characters in an answer. It bounds the time that a collapsed reply can cost."""

_GROUP = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_LATEX = rf"(?:\\[dt]?frac{_GROUP}{_GROUP}|\\sqrt{_GROUP}|\\pi\b)"
# A numeral takes all of 4:30 or 2,5, since a fragment could match a label by chance.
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
_ADJECTIVE = r"(?: (?!total|is)[a-z]+)?"
_DEFINITE = rf"(?:the|this|that|these|those|his|her|their|its|all){_ADJECTIVE}"
_PLACING = r"\b(?:with|for|on|in|at|over|from|of|to|by|under|once)"
# These words open a circumstance, as in "$1020 with the 15% discount".
_CIRCUMSTANCE = re.compile(
    rf"(?:{_PLACING} {_DEFINITE}"
    r"|\b(?:after|before|during|despite|including|excluding|without|using|given)"
    rf"(?: [a-z]+ing)?(?: {_DEFINITE}| an?{_ADJECTIVE})?) \Z"
)
# These do too, unless they bring a new number, as in "to $64, for a 20% discount".
_ASIDE = re.compile(rf"{_PLACING} an?{_ADJECTIVE} \Z|[a-z\d] \(\Z|\A \(\Z")
_QUALIFYING = re.compile(r"-[a-z]| off\)")  # Even a new number: "in a 7-day week", "($16 off)"
# After these, a number may as well be the result, as in "5 shirts for $90".
_PREPOSITION = re.compile(
    r"\b(?:with|for|on|in|at|over|from|per|every|each|among|across|within|if|when|(?<!total )of"
    r"|because|since|to [a-z]+)(?: (?!is|are|was|be)[a-z]+)? \Z"
)
_CONCLUSION = re.compile(
    r"\b(?:so|therefore|thus|hence|meaning|means)\b|\b(?:up|left|leav\w+(?: \w+)?) with \Z"
)
_RESTATING = re.compile(r"=|\b(?:which is|or) \Z")
_OF_SOMETHING = re.compile(r" (?:of|off|less|more)\b")
_ASKED_UNIT = re.compile(r"(?i)\bhow many ([a-z]+?)s?\b|\bwhat (?:\w+ ){0,2}percent")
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
        _, after = around_last_box(text)
        is_step = is_formula(content) and has_answer_line(after)
        if is_step and (later := _stated_value(after, finished)) and not is_formula(f"x={later}"):
            return later
        return ", ".join(_joined_boxes(text)) or _result(tidy(content))
    return _stated_value(text, finished)


def _stated_value(text: str, finished: bool) -> str | None:
    for statement in stated(text, finished):
        if answer := _bare_value(statement):
            return answer
        if _VALUE.search(statement):
            break  # Working follows this mark, so any earlier mark is not the final answer.
    return None


def unmarked_answer(text: str, question: str) -> str | None:
    """A value in bold on the last line, or else the last formula or number that is a result."""
    text = to_ascii(text).strip()
    for bold in reversed(_BOLD.findall(text.rpartition("\n")[2])):
        if value := _VALUE.match(bold):
            return _value(value)
    values = [m for m in _VALUE.finditer(text) if not text.endswith(" not ", 0, m.start())]
    return _value(_last_result(values, question)) if values else None


def _last_result(values: list[re.Match[str]], question: str) -> re.Match[str]:
    """The last value, unless it only describes an earlier one in its sentence."""
    sentence = values[-1:]
    for earlier, later in reversed(list(pairwise(values[-10:]))):
        if re.search(r"[.!?]\s|\n", later.string[earlier.end() : later.start()]):
            break
        sentence.insert(0, earlier)
    while len(sentence) > 1 and _describes(sentence[-1], sentence[:-1], question):
        sentence.pop()
    return sentence[-1]


def _describes(last: re.Match[str], earlier: list[re.Match[str]], question: str) -> bool:
    words = last.string[earlier[-1].end() : last.start()]
    is_circumstance, is_aside = _CIRCUMSTANCE.search(words), _ASIDE.search(words)
    is_percentage = last[0].endswith("%")
    is_result = _RESTATING.search(words) and not _OF_SOMETHING.match(last.string, last.end())
    repeats_percentage = is_percentage and last[0] in question and not is_result
    if not (is_circumstance or is_aside or repeats_percentage or _PREPOSITION.search(words)):
        return False
    given = _numbers(to_ascii(question))
    is_new = [not _numbers(value[0]) <= given for value in earlier]
    if not _numbers(last[0]) <= given:
        qualifies = not is_percentage and _QUALIFYING.match(last.string, last.end())
        return bool(is_circumstance or (is_aside and (qualifies or not given))) and is_new[-1]
    if is_circumstance or is_aside:
        return True
    if _CONCLUSION.search(words) or not any(is_new):
        return False
    return not _has_asked_unit(last, question) or any(_has_asked_unit(x, question) for x in earlier)


def _numbers(text: str) -> set[str]:
    return {number.replace(",", "") for number in re.findall(DECIMAL, text)}


def _has_asked_unit(value: re.Match[str], question: str) -> bool:
    """Whether a number has the unit asked for, as "6 boxes" does for "How many boxes?"."""
    if not (asked := _ASKED_UNIT.search(question)):
        return False
    if not asked[1]:
        return value[0].endswith("%")
    is_quoted = f"{value[0]} {asked[1]}" in question
    return value.string.startswith(f" {asked[1]}", value.end()) and not is_quoted


def mentions(text: str, is_answer: Callable[[str], bool]) -> list[tuple[int, int]]:
    """Where a number or formula is the answer in any spelling, such as $1,000.00 for 1000."""
    spans = []
    for match in _VALUE.finditer(text.replace("\N{MINUS SIGN}", "-")):
        group = match.lastgroup or 0
        working, equals, result = match[group].rpartition("=")
        if is_answer(tidy(result[:MAX_LENGTH])):
            start = match.start(group) + len(working) + 1 if equals else match.start()
            spans.append((start, match.end()))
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
    """Whether it is a sentence or the instruction, which the verifier would read as a product."""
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
    is_unsolved = re.search(GREEK, working) and re.search(r"\d", working)  # As 2\theta = 3 is
    return formula if has_variables or is_unsolved or not working else result.strip()
