"""Pick the text of the final mathematical answer out of a reply."""

import re
from fractions import Fraction

from lightning_cohort.tasks.replies import enclosed, stated

_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)"
_DECIMAL = rf"(?:{_DIGITS}(?:\.\d+)?|\.\d+)"
_NUMBER = rf"(?<![\w.])(?:(?<![)\]])-)?\$?{_DECIMAL}(?:[eE][-+]?\d+)?(?:/\d+)?%?"
# A dollar sign opens a formula only where it cannot be money, as in "$5 and $6".
_FORMULA = (
    r"\$\$(?P<a>[^$]{1,500})\$\$|\\\[(?P<b>.{1,500}?)\\\]|\\\((?P<c>.{1,500}?)\\\)"
    r"|(?<!\\)\$(?![\s$])(?P<d>(?:\\\$|[^$\n]){1,500}?)(?<![\s\\=])\$(?![\d<])"
)
_VALUE = re.compile(rf"{_FORMULA}|(?P<number>{_NUMBER})", re.DOTALL)
_BOLD = re.compile(r"\*\*([^*\n]+)\*\*")
_WORD = re.compile(r"(?<![\\A-Za-z{])(?!sqrt|sin|cos|tan|cot|log|exp|ln|pi)[A-Za-z]{2,}")
_PLAIN = re.compile(rf"([-+]?)\$?({_DECIMAL}(?:[eE][-+]?\d{{1,3}})?)(?:/([1-9]\d*))?")


def marked_answer(text: str, finished: bool = True) -> str | None:
    """The last marked answer; "" where a mark was opened and never completed."""
    text = _plain_minus(text)
    if (content := enclosed(text)) is not None:
        return tidy(content)
    for statement in stated(text, finished):
        if answer := _in_statement(statement):
            return answer
    return None


def unmarked_answer(text: str) -> str | None:
    """A value in bold on the last line, or else the reply's last formula or number."""
    text = _plain_minus(text).strip()
    for bold in reversed(_BOLD.findall(text.rpartition("\n")[2])):
        if value := _VALUE.match(bold):
            return _value(value)
    values = list(_VALUE.finditer(text))
    return _value(values[-1]) if values else None


def tidy(answer: str) -> str:
    """Remove the emphasis, formula delimiters and full stop around an answer."""
    answer = _plain_minus(answer).strip().removesuffix(".").strip("* ").removesuffix(".")
    whole = _VALUE.fullmatch(answer)
    if whole and not whole["number"]:
        answer = whole[whole.lastgroup or 0].strip()
    return answer


def plain_number(answer: str) -> Fraction | None:
    """The exact value of an integer, decimal or ratio, which needs no computer algebra."""
    match = _PLAIN.fullmatch(answer) if len(answer) < 1000 else None
    if match is None:
        return None
    sign, digits, divisor = match.groups()
    return Fraction(sign + digits.replace(",", "")) / int(divisor or 1)


def _plain_minus(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")


def _in_statement(statement: str) -> str | None:
    if (bold := _BOLD.search(statement)) and not bold[1].endswith(":"):
        statement = bold[1]
    statement = tidy(statement)
    if not _WORD.search(statement) and "$" not in statement:
        return _result(statement) if re.search(r"\w", statement) else None
    if statement.isalpha():
        return statement
    values = list(_VALUE.finditer(statement))
    equals = statement.rfind("=")
    after_working = [value for value in values if value.end() > equals]
    return _value(after_working[0]) if after_working else None


def _value(match: re.Match[str]) -> str:
    return _result(tidy(match[match.lastgroup or 0]))


def _result(formula: str) -> str:
    """The 5 of "2 + 3 = 5". An equation with variables is an answer as a whole."""
    working, _, result = formula.rpartition("=")
    has_variables = re.search(r"[A-Za-z<>]", re.sub(r"\\[A-Za-z]+", "", working))
    return formula if has_variables else result.strip()
