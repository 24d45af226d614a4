"""Tell an answer that only copies the expression that is asked for, or an equation of its question.

A copy has the right value wherever the question asks to evaluate, simplify or solve something, so
its value alone would earn it full credit. Nothing here reads a label, so votes are protected too.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from lightning_cohort.records import Answer
from lightning_cohort.tasks.math import roles
from lightning_cohort.tasks.math.spelling import DECIMAL, FUNCTIONS, GREEK, canonical, to_ascii
from lightning_cohort.tasks.math.verifier import Verifier

_IN_WORDS = {
    r"(\d+) choose (\d+)|\bC\((\d+), ?(\d+)\)": r"\\binom{\1\3}{\2\4}",
    r"(?<!\\)\b(gcd|lcm|min|max)\(": r"\\\1(",
    rf"square root of ({DECIMAL})": r"\\sqrt{\1}",
    rf"cube root of ({DECIMAL})": r"\\sqrt[3]{\1}",
    r" (?:raised )?to the (?:power (?:of )?)?(\d+)(?:(?:st|nd|rd|th)(?: power)?)?": r"^{\1}",
    r"(?<=\d) squared": "^2",
    r"(?<=\d) cubed": "^3",
    r"(?<=\d) factorial": "!",
    r"(?<=\d) (?:divided by|over|:) (?=\d)": "/",
    rf"(?:[Dd]ivide|quotient of) ({DECIMAL}) (?:by|and) (?=\d)": r"\1/",
    r"(?<=\d) (?:times|multiplied by|x) (?=\d)|(?<=%) of (?=\d)": r"\\times ",
    r"(?<=\d) plus (?=\d)": "+",
    r"(?<=\d) minus (?=\d)": "-",
}
# Short words that would pass for variables: after another word, before one, or opening a remark
_SHORT_WORDS = re.compile(
    rf"(?<![\\A-Za-z])(?!{FUNCTIONS})[A-Za-z]{{3,}}+"
    r"(?: [A-Za-z]{1,2}(?= [\w$\\])| [a-z]{2}(?<!ln)(?= \())+"
    r"|(?<=[\d)}]) [A-Za-z]{1,2}(?= (?!d[a-z]\b)[A-Za-z]{2})| \((?=[a-z]{2,} [a-z]{2})"
)
# A formula outside dollar signs runs from one word or sentence end to the next.
_EXPRESSION = re.compile(
    r"(?:\\(?:begin|end)\{\w+\}|\\(?!text|mbox|q?quad)[A-Za-z]+|\\[{}%|\\]"
    rf"|{FUNCTIONS}|(?<![A-Za-z'])(?!(?:[Ii][sfnt]|o[frn]|a[sn]|to|b[ey]|so|we)\b)"
    r"[A-Za-z]{1,2}(?![A-Za-z])"
    r"|\.(?=[\d\\])|[\d+\-*/^_=<>!|%&()\[\]{}, ])+"
)
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle)\b|(?<!\\)\\[,;:! ]")
_RELATION = r"[=<>]=?|\\(?:[lg]eq?|neq?|approx)\b"
_TOKEN = re.compile(rf"{DECIMAL}|{_RELATION}|\\[A-Za-z]+|[A-Za-z+\-/^!|%]")
_SAME_TOKEN = {
    **dict.fromkeys((r"\frac", r"\dfrac", r"\tfrac", r"\cfrac", r"\div", r"\over"), "/"),
    **dict.fromkeys((r"\dbinom", r"\tbinom"), r"\binom"),
    **dict.fromkeys((r"\lvert", r"\rvert", r"\vert"), "|"),
    **dict.fromkeys((r"\cdot", r"\times", r"\text", r"\mathrm", r"\mathbf", r"\boxed"), ""),
    **{r"\leq": r"\le", "<=": r"\le", r"\geq": r"\ge", ">=": r"\ge"},
}
_VARIABLE = re.compile(rf"[A-Za-z]|{GREEK}")
_NAME = re.compile(rf"(?:[A-Za-z]|{GREEK})(?:_\{{?\w+\}}?)?'*(?:\(\w\))?")
_FRACTION = re.compile(r"-?(?:\d+ ?)?\\[dt]?frac\{(.+?)\}\{(\d{1,30})\}|(.+)/(\d{1,30})")
_TERM = re.compile(
    rf"-?(?P<factor>{DECIMAL})? ?"
    r"(?:\\sqrt ?\{?(?P<root>\d{1,6})\}?|\\pi|(?!i\^)[A-Za-z](?:\^\{?[2-9]\}?)?"
    r"|\\%|\^\{?\\circ\}?)?"
)
_COMPARISON = re.compile(
    r"(?i)\b(?:which|what)\b[^.?]{0,60}?\b(?:larg|great|bigg|small|high|low|clos)(?:er|est)\b"
    r"(?! (?:common|prime|integer|than))|\bwhich\b[^.?]{0,60}?\b(?:least|less|more)\b"
    r"|\b(?:order|arrange|sort)\b[^.?]{0,200}?\b(?:least|smallest|increasing|ascending)\b|哪"
)
_PICKING = re.compile("gcd|lcm|min|max")  # Their value may be one of their arguments.
_FORMS = ("decimal", "fraction", "percent", "mixed", "scientific")
_CONVERSION = re.compile(
    r"(?:(?:expressed|written|converted) )?"
    r"(?:(?:as|to|into|in) (?:an? )?(?:\w+ )?(?:decimal|fraction|percent|mixed)|in scientific)"
)
_DIVISION = re.compile(r"(?i)\b(?:compute|evaluate|calculate|what is|what's)[\s$:]*\Z")


class _Formula(NamedTuple):
    text: str
    converts: bool  # As in "What is 7/2?"
    is_operand: bool
    is_premise: bool


@dataclass(frozen=True)
class Copy:
    """The context of an answer that copies `part` from its question."""

    part: str

    def is_written_as(self, label: str) -> bool:
        """Whether the label is the copied expression too, as it must be for a copy to match."""
        labels = {label, label.replace("\\pm", "+"), label.replace("\\pm", "-")}
        parts = (part for text in labels for part in _parts(_as_written(text)))
        return any(_bag(part) == _bag(self.part) for part in parts)


def as_copy(answer: str, question: str, verifier: Verifier) -> Answer | None:
    """The answer with a `Copy` as its context, or None if it is no copy."""
    for part in _parts(_as_written(answer)):
        is_final = _is_final(part)
        if is_final and "/" not in _tokens(part) and not _may_convert(question):
            continue
        sources = (x for x, converts in _sources(question) if converts or not is_final)
        if any(_copies(part, source, is_final, verifier) for source in sources):
            return Answer(answer, Copy(part))
    return None


def _may_convert(question: str) -> bool:
    """A quick test, which spares most questions the search for formulas."""
    return any(form in question for form in _FORMS) and bool(_CONVERSION.search(question))


def is_offered(answer: str, question: str) -> bool:
    """Whether the question asks to pick the answer from several, as in "Which is larger"."""
    if not _COMPARISON.search(question):
        return False
    parts = {part for x in _formulas(question) for part in (x.text, *_sides(x.text))}
    bags = [_bag(part) for part in parts]
    return len(bags) > 1 and all(_bag(item) in bags for item in _items(_as_written(answer)))


def without_asked_name(answer: str, question: str) -> str:
    """The 6 of "2x = 6", if the question names 2x outside any equation, and so asks for it."""
    name, _, value = answer.partition("=")
    if value.strip() in ("", "0") or "=" in value or _variables(value):
        return answer
    is_compound = not _is_name(name) and len(_variables(name)) == 1
    return value.strip() if is_compound and _stands_alone(name, question) else answer


def _stands_alone(side: str, question: str) -> bool:
    return any(_bag(formula.text) == _bag(side) for formula in _formulas(question))


def _copies(part: str, source: str, is_final: bool, verifier: Verifier) -> bool:
    """Whether `part` is `source` respelled, reordered, or padded with terms that change nothing."""
    ours, theirs = _tokens(part), _tokens(source)
    is_relation = len(_sides(part)) > 1
    if not theirs or is_relation != (len(_sides(source)) > 1):
        return False
    if is_final:
        return _bag(part) == _bag(source) and verifier.matches(part, source)
    if part.replace(" ", "") == source.replace(" ", ""):
        return True
    if is_relation:
        is_alike = _bag(part) == _bag(source) or len(_variables(part) | _variables(source)) == 1
        return is_alike and verifier.matches(part, source)
    if _is_final(source):
        return False
    is_alike = _bag(part) == _bag(source) or _has_run(ours, theirs)
    if is_alike and verifier.matches(part, source):
        return True
    # A rational number has one final form, so any other that is made of the source is unworked.
    if not _variables(part) and _has_run(theirs, ours):
        is_picked = _PICKING.search(source) and verifier.matches(part, source)
        return verifier.is_rational(part) and not is_picked
    keeps_numbers = _numbers(source) <= _numbers(part)
    return keeps_numbers and verifier.is_rational(part) and verifier.matches(part, source)


def _has_run(tokens: tuple[str, ...], run: tuple[str, ...]) -> bool:
    return f" {' '.join(run)} " in f" {' '.join(tokens)} "


@lru_cache(maxsize=1 << 14)
def _is_final(part: str) -> bool:
    """Whether there is nothing to work out, as in 12, 3/4, 2x, 3\\sqrt{2} or the point (1, 2)."""
    part = re.sub(r"(\\[dt]?frac) ?(\d) ?(\d)", r"\1{\2}{\3}", part.strip())
    if len(_sides(part)) > 1:
        return any(map(_is_name, _sides(part))) and max(_variables(part).values(), default=1) == 1
    if len(items := _items(part[1:-1])) > 1 and part[0] in "([":
        return all(map(_is_final, items))
    divisor = 0
    if fraction := _FRACTION.fullmatch(part):
        part, divisor = (fraction[1] or fraction[3]).strip(), int(fraction[2] or fraction[4])
    if not (term := _TERM.fullmatch(part)):
        return _is_name(part) or "\\text" in part
    factor, root = (term["factor"] or "1").replace(",", "")[:100], int(term["root"] or 2)
    is_reduced = factor.isdigit() and divisor > 1 and math.gcd(int(factor), divisor) == 1
    is_simple_root = root > 1 and all(root % (n * n) for n in range(2, math.isqrt(root) + 1))
    return is_simple_root and (is_reduced or not fraction)


def _is_name(side: str) -> bool:
    return bool(_NAME.fullmatch(side.strip()))


def _parts(answer: str) -> Iterator[str]:
    """Each item of a list, and the last side of each item that is a relation."""
    for item in _items(answer)[:20]:
        yield from dict.fromkeys((item, _sides(item)[-1]))


@lru_cache(maxsize=1024)
def _sources(question: str) -> list[tuple[str, bool]]:
    """The formulas that an answer may not copy, each with whether the question converts it."""
    found = []
    for formula in _formulas(question):
        sides = _sides(formula.text)
        if len(sides) > 1:
            found.append((formula.text, formula.converts))
        if formula.converts or not _is_given(formula, question):
            found += [(side, formula.converts) for side in sides]
    return list(dict.fromkeys(found))


def _is_given(formula: _Formula, question: str) -> bool:
    """Whether a formula is an input. In "If n = 2^5, find n", 2^5 is asked for, and is not."""
    if not formula.is_premise:
        return formula.is_operand
    sides = _sides(formula.text)
    names = sides if len(sides) > 1 else []
    return roles.asks_for_more(question) and not any(_recurs(name, question) for name in names)


def _recurs(name: str, question: str) -> bool:
    mentions = re.findall(rf"(?<![\\\w]){re.escape(name)}(?!\w)", question)
    return len(mentions) > 1 or _stands_alone(name, question)


@lru_cache(maxsize=1024)
def _formulas(question: str) -> list[_Formula]:
    text = _LAYOUT.sub(" ", to_ascii(question[-20_000:]))
    text = re.sub(r"(?<!\\)\\[()\[\]]", "$", text)
    for pattern, replacement in _IN_WORDS.items():
        text = re.sub(pattern, replacement, text)
    text = re.sub(r"(?<=[-+=({])\s*+(?<=\s)|\n\s*+(?=[-+=)}])", " ", text)
    found: list[_Formula] = []
    end = 0
    for match in _EXPRESSION.finditer(_SHORT_WORDS.sub(lambda words: "$" * len(words[0]), text)):
        if not _tokens(match[0]):
            continue
        start = match.end() - len(match[0].lstrip(", "))
        before, after = text[:start][-200:], text[match.end() :][:80].lstrip("$ ")
        is_division = _DIVISION.search(before[-40:]) and after[:1] in ("", ".", "?")
        converts = bool(_CONVERSION.match(after) or (is_division and "/" in _tokens(match[0])))
        is_operand = roles.is_operand(text[end:start], bool(found) and found[-1].is_operand)
        items = (_as_written(item) for item in _items(_without_prose(match[0])) if len(item) < 2000)
        for item in filter(_tokens, items):
            is_premise = roles.is_premise(before, after, is_relation=len(_sides(item)) > 1)
            found.append(_Formula(item, converts, is_operand, is_premise))
        end = match.end()
    return found


def _without_prose(formula: str) -> str:
    """A formula without the brackets and the sign that belong to the sentence around it."""
    formula = formula.strip("= ,")
    if formula.count("(") > formula.count(")") and formula.count("[") == formula.count("]"):
        return formula.removeprefix("(").removesuffix("(")
    return formula.removesuffix(")") if formula.count(")") > formula.count("(") else formula


def _as_written(text: str) -> str:
    """The canonical spelling, except that a repeating decimal does not become a fraction."""
    return canonical(re.sub(r"(?<=[\d.])\\(?:overline|bar)\b", r"\\widehat", text))


def _items(text: str) -> list[str]:
    return _split(text, r",(?!\d{3}(?!\d))")


def _sides(text: str) -> list[str]:
    return _split(text, _RELATION)


def _split(text: str, separator: str) -> list[str]:
    """The pieces between the separators that are outside all brackets."""
    pieces, start, depth = [], 0, 0
    for mark in re.finditer(rf"(?P<separator>{separator})|[(\[{{]|[)\]}}]", text):
        if not mark["separator"]:
            depth += 1 if mark[0] in "([{" else -1
        elif depth <= 0:
            pieces.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*pieces, text[start:].strip()]


@lru_cache(maxsize=1 << 14)
def _tokens(text: str) -> tuple[str, ...]:
    """A formula's numbers, variables and operations, without brackets or multiplication signs."""
    text = re.sub(r"(\\[dt]?(?:frac|binom)) ?(\d)", r"\1 \2 ", text).replace("sqrt(", "\\sqrt(")
    tokens = (_SAME_TOKEN.get(token, token.replace(",", "")) for token in _TOKEN.findall(text))
    return tuple(
        token.rstrip("0").rstrip(".") if "." in token else token for token in tokens if token
    )


def _bag(text: str) -> Counter[str]:
    """A formula's token counts, without plus signs, since reordering a sum can add one."""
    return Counter(token for token in _tokens(text) if token != "+")


def _numbers(text: str) -> set[str]:
    return {token for token in _tokens(text) if token[-1].isdigit()}


def _variables(text: str) -> Counter[str]:
    return Counter(filter(_VARIABLE.fullmatch, _tokens(text)))
