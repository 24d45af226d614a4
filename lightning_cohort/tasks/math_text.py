"""Pick the text of the final mathematical answer out of a reply."""

import re
from collections.abc import Callable
from fractions import Fraction

from lightning_cohort.tasks.replies import enclosed, stated

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)"
_DECIMAL = rf"(?:{_DIGITS}(?:\.\d+)?|\.\d+)"
_GROUP = r"\{(?:[^{}]|\{[^{}]*\})*\}"
_LATEX = rf"(?:\\[dt]?frac{_GROUP}{_GROUP}|\\sqrt{_GROUP}|\\pi\b)"
_NUMERAL = rf"\$?{_DECIMAL}(?:[eE][-+]?\d+| \d+/\d+|/\d+|\^(?:-?\d+|{_GROUP}))?%?"
# Digits in an exponent, an index or braces are part of something else.
_NUMBER = rf"(?<![\w.^{{])(?:(?<![)\]])-)?(?:{_NUMERAL}{_LATEX}*|{_LATEX}+)"
# A dollar sign opens a formula only where it cannot be money, as in "$5 and $6".
_FORMULA = (
    r"\$\$(?P<a>[^$]{1,500})\$\$|\\\[(?P<b>.{1,500}?)\\\]|\\\((?P<c>.{1,500}?)\\\)"
    r"|(?<!\\)\$(?![\s$])(?P<d>(?:\\\$|[^$\n]){1,500}?)(?<![\s\\=])\$(?![\d<])"
)
_VALUE = re.compile(rf"{_FORMULA}|(?P<number>{_NUMBER})", re.DOTALL)
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_FUNCTIONS = r"(?:sqrt|sin|cos|tan|cot|log|exp|ln|pi)\b"
_WORD_OR_LATEX = re.compile(
    rf"{_GROUP}|\\[A-Za-z]+|(?<!\S)(?P<word>\(?(?!{_FUNCTIONS})[A-Za-z]{{2,}})"
)
_REASON = re.compile(r",?\s\(?(?:because|since|as|which)\s|,\s+[A-Za-z]{2}(?!.*=)")
_WITH_UNIT = re.compile(rf"(-?\$?{_DECIMAL}(?:/\d+)?)(?: (?!{_FUNCTIONS})[A-Za-z]{{3,}}){{1,2}}")
_PLAIN = re.compile(rf"([-+]?)\$?({_DECIMAL}(?:[eE][-+]?\d{{1,3}})?)(?:/([1-9]\d*))?")
_TIMES = r"\*|\\times|\\cdot|\\div|\N{MULTIPLICATION SIGN}|\N{DIVISION SIGN}"
_ARITHMETIC = re.compile(rf"[-( ]*{_DECIMAL}(?:[ )]*(?:[-+]|{_TIMES})[-( ]*{_DECIMAL})+[ )]*")


def marked_answer(text: str, finished: bool = True) -> str | None:
    """The last marked answer; "" where a mark was opened and never completed."""
    text = _normalize(text)
    if (content := enclosed(text)) is not None:
        return _result(tidy(content))
    for statement in stated(text, finished):
        if answer := _bare_value(statement):
            return answer
        if _VALUE.search(statement):
            break  # Working follows this mark, so any earlier mark is not the final answer.
    return None


def unmarked_answer(text: str) -> str | None:
    """A value in bold on the last line, or else the reply's last formula or number."""
    text = _normalize(text).strip()
    for bold in reversed(_BOLD.findall(text.rpartition("\n")[2])):
        if value := _VALUE.match(bold):
            return _value(value)
    values = list(_VALUE.finditer(text))
    return _value(values[-1]) if values else None


def mentions(text: str, is_answer: Callable[[str], bool]) -> list[tuple[int, int]]:
    """Where a number or formula is the answer in any spelling, such as $1,000.00 for 1000."""
    spans = []
    for match in _VALUE.finditer(text.replace("\N{MINUS SIGN}", "-")):
        start, end = match.span()
        working, equals, result = match[match.lastgroup or 0].rpartition("=")
        if is_answer(tidy(result)):
            spans.append(
                (match.start(match.lastgroup or 0) + len(working) + 1 if equals else start, end)
            )
    return spans


def is_value(statement: str) -> bool:
    """Whether what follows a mark such as "Answer:" is an answer, and not working."""
    return _bare_value(_normalize(statement)) is not None


def tidy(answer: str) -> str:
    """Remove the emphasis, formula delimiters, unit and full stop around an answer."""
    answer = _normalize(answer).strip().removesuffix(".").strip("* ").removesuffix(".")
    whole = _VALUE.fullmatch(answer)
    if whole and not whole["number"]:
        answer = whole[whole.lastgroup or 0].strip()
    answer = re.sub(r"^(-?\d+) (\d+)/(\d+)$", r"\1\\frac{\2}{\3}", answer)  # A mixed number
    measure = _WITH_UNIT.fullmatch(answer)
    return measure[1] if measure else answer


def plain_number(answer: str) -> Fraction | None:
    """The exact value of an integer, decimal or ratio, which needs no computer algebra."""
    match = _PLAIN.fullmatch(answer) if len(answer) < 1000 else None
    if match is None:
        return None
    sign, digits, divisor = match.groups()
    return Fraction(sign + digits.replace(",", "")) / int(divisor or 1)


def plain_words(answer: str) -> str | None:
    """An answer such as "east" in lower case. As algebra, "no" would equal "on"."""
    text = re.sub(r"\\(?:text|textbf|mathrm)\s*|[{}]", "", answer).strip().lower()
    return text if re.fullmatch(r"[a-z][a-z ]+", text) and text != "pi" else None


def is_prose(answer: str) -> bool:
    """A sentence, or an echo of the instruction: the verifier would read either as a product."""
    words = [match for match in _WORD_OR_LATEX.finditer(answer) if match["word"]]
    return len(words) >= 3 or (plain_words(answer) or "").endswith("answer")


def is_unworked(answer: str, question: str) -> bool:
    """Arithmetic left undone, such as "59 + 63": copying the question must not count as right.

    A product of numbers that are not all the question's may be a factorization, and stands.
    """
    if not _ARITHMETIC.fullmatch(answer):
        return False
    operands = set(re.findall(_DECIMAL, answer))
    return not re.search(_TIMES, answer) or operands <= set(re.findall(_DECIMAL, question))


def _normalize(text: str) -> str:
    text = re.sub(r"(?<=\d)(?:\\,|\{,\}|,\\! ?)(?=\d{3}(?!\d))", ",", text)
    return text.replace("\N{MINUS SIGN}", "-")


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
    has_variables = re.search(r"[A-Za-z<>]", re.sub(r"\\[A-Za-z]+", "", formula))
    return formula if has_variables or not working else result.strip()
