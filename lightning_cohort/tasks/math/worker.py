"""The verifier's child process. It imports nothing of this package.

Each input line is a JSON list: the name of one of the questions in `serve`, and its arguments. At
the time limit the process ends itself, so it never outlives a killed parent for long.

math-verify parses, and has the last word on sets, relations and rounding. But it proves that two
answers differ by failing to simplify them, which is slow, and it takes tiny numbers and equations
that it cannot solve for equal. So answers are first compared by their values at a few points.
"""

import faulthandler
import json
import logging
import random
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import mpmath
import sympy
from antlr4 import ParserATNSimulator
from latex2sympy2_extended import NormalizationConfig, latex2sympy
from latex2sympy2_extended.antlr_parser import PSParser
from latex2sympy2_extended.latex2sympy2 import ConversionConfig
from math_verify import verify

_POINTS, _DIGITS = 4, 50
_MOST_PREDICTIONS = 1 << 15
_LONGEST_FORM = 100  # Tokens. Longer answers seldom share a form, and their keys would be large.
# math-verify's removal of units would take the "ab" of 6ab for one, and it would read R as r.
_NORMALIZATION = NormalizationConfig(malformed_operators=True, units=False, boxed="none")
_CONVERSION = ConversionConfig(lowercase_symbols=False)
# The parser takes these variables for an exponent, the imaginary unit and the gamma function.
_RENAMED = {"E": r"\varsigma ", "I": r"\varpi ", r"\gamma": r"\varrho "}
_CONTAINERS = (sympy.Tuple, sympy.FiniteSet, sympy.Union, sympy.MatrixBase, sympy.And)

# The parser's grammar for Colab's ANTLR 4.9 lacks this token, and so fails on every percentage.
if not hasattr(PSParser.AtomContext, "FUNC_GAMMA"):
    PSParser.AtomContext.FUNC_GAMMA = lambda self: None

_predictions: dict[tuple[Any, ...], int] = {}
_predict = ParserATNSimulator.adaptivePredict


def predict_once(simulator: Any, stream: Any, decision: int, context: Any) -> int:
    """ANTLR's choice among a rule's alternatives, remembered for answers of the same form.

    Brackets are ambiguous in this grammar, and ANTLR resolves each anew, in tens of milliseconds.
    Its choice depends only on the rules that are open and on the types of the tokens ahead.
    """
    stream.fill()
    if len(stream.tokens) > _LONGEST_FORM:
        return _predict(simulator, stream, decision, context)
    open_rules, rule = [], context
    while rule is not None:
        open_rules.append(rule.invokingState)
        rule = rule.parentCtx
    ahead = tuple(token.type for token in stream.tokens[stream.index :])
    key = decision, tuple(open_rules), ahead
    if key not in _predictions:
        if len(_predictions) >= _MOST_PREDICTIONS:
            _predictions.clear()
        _predictions[key] = _predict(simulator, stream, decision, context)
    return _predictions[key]


@lru_cache(maxsize=4096)
def parse(text: str) -> Any:
    """The parsed answer, or None if the parser cannot read it."""
    latex = re.sub(r"(?<=\d)[eE]([-+]?\d+)$|(?<=\d)[eE](-\d+)", r"\\times 10^{\1\2}", text)
    latex = re.sub(r"\\text\{[^{}]*\}|\\[A-Za-z]+|[EI]", lambda m: _RENAMED.get(m[0], m[0]), latex)
    if re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", latex):  # The parser drops a degree sign.
        latex = re.sub(r"([\d.]+)\^\{?\\circ\}?", r"(\\frac{\1\\pi}{180})", latex)
    # The parser reads adjacent numbers as a mixed fraction, so 2(3) and "2 3" would be 5.
    if re.search(r"(?<![\w^.])(?<!frac )\d+ \d", latex):
        return None
    latex = re.sub(r"(?<![\w^.])(\d+) ?(?=\(|\\d?binom)", r"\1\\cdot ", latex)
    if r"\pm" in latex and "=" not in latex.partition(r"\pm")[2]:
        latex = ",".join(latex.replace(r"\pm", sign) for sign in "+-").replace(r"\},\{", ",")
    try:
        return latex2sympy(
            latex, is_real=True, normalization_config=_NORMALIZATION, conversion_config=_CONVERSION
        )
    except Exception:  # The parser raises this very class.
        return None


@lru_cache(maxsize=1 << 14)
def values(expression: Any) -> tuple[Any, ...] | None:
    """An expression's complex values at fixed points. At the first, all variables are positive."""

    def at(point: int) -> Any:
        numbers = {}
        for symbol in expression.free_symbols:
            rng = random.Random(f"{symbol} {point}")
            sign = -1 if point and (point + sum(map(ord, str(symbol)))) % 2 else 1
            number = sign * sympy.Float(rng.uniform(0.3, 1 + 2 * point), _DIGITS)
            numbers[symbol] = sympy.I if str(symbol) == "i" else number
        parts = sympy.N(expression.xreplace(numbers), _DIGITS).as_real_imag()
        return mpmath.mpc(*(mpmath.mpf(sympy.Float(part, _DIGITS)) for part in parts))

    try:
        expression = expression.doit()
        found = [*map(at, range(_POINTS))] if expression.free_symbols else [at(0)] * _POINTS
    except (TypeError, ValueError, AttributeError, ArithmeticError):
        return None
    return tuple(found) if all(map(mpmath.isfinite, found)) else None


def _near(x: Any, y: Any, tolerance: float) -> bool:
    """Whether two values are relatively close. A computed zero may be a rounding error."""
    return abs(x - y) <= tolerance * max(abs(x), abs(y)) or (x * y == 0 and abs(x - y) < 1e-45)


def compare(first: Any, second: Any) -> bool | None:
    """Whether their values show two answers to be equal or different. None leaves it open."""
    if isinstance(first, sympy.Eq) and isinstance(second, sympy.Eq):
        if first.lhs == second.lhs:
            return compare(first.rhs, second.rhs)
        return _are_multiples(first, second)
    if isinstance(first, sympy.Eq):
        return _gives_value(first) and compare(first.rhs, second)
    if isinstance(second, sympy.Eq):
        return None if compare(second, first) is not False else False
    if _is_scalar(first) and _is_scalar(second):
        return _compare_scalars(first, second)
    if isinstance(first, sympy.Tuple | sympy.MatrixBase) and type(first) is type(second):
        return False if False in map(compare, first, second) else None
    ours, theirs = list(_scalars(first)), list(_scalars(second))
    if None in ours or None in theirs:
        return False if _are_multiples(first, second) is False else None
    for some, others in ((ours, theirs), (theirs, ours)):
        if any(all(_compare_scalars(x, y) is False for y in others) for x in some):
            return False
    return None


def _gives_value(equation: Any) -> bool:
    """Whether the right side is an answer: "a + b = 7" gives one, but "2x = 3" is unsolved."""
    left, right = equation.lhs, equation.rhs
    if left.is_number or left.is_Symbol:
        return True
    is_compound = isinstance(left, sympy.Add | sympy.Mul | sympy.Pow)
    has_one_unknown = len(left.free_symbols) == 1 and not right.free_symbols
    return right != 0 and not (is_compound and has_one_unknown and not left.has(sympy.Function))


def _compare_scalars(first: Any, second: Any) -> bool | None:
    ours, theirs = values(first), values(second)
    if ours is None or theirs is None:
        return None
    is_exact = not (_has(first, sympy.Float) or _has(second, sympy.Float))
    # math-verify lets "9%" stand for 9 as well as 0.09.
    percent = _has(first, sympy.UnevaluatedExpr) - _has(second, sympy.UnevaluatedExpr)
    # Where a negative variable takes one outside its real domain, the two need not agree.
    pairs = [
        (x, y)
        for n, (x, y) in enumerate(zip(ours, theirs, strict=True))
        if not (n and (x.imag or y.imag))
    ]
    if all(_near(x, y, 1e-40 if is_exact else 1e-14) for x, y in pairs):
        return True
    if percent and all(_near(x * 100**percent, y, 1e-14) for x, y in pairs):
        return True
    return None if not is_exact and all(_near(x, y, 1e-5) for x, y in pairs) else False


def _are_multiples(first: Any, second: Any) -> bool | None:
    """Whether two relations are multiples of each other, with all terms moved to one side."""
    try:
        ours, theirs = (values(_difference(relation)) for relation in (first, second))
    except (TypeError, AttributeError):
        return None
    if ours is None or theirs is None or not any(ours) or not any(theirs):
        return None
    pairs = zip(ours, theirs, strict=True)
    return all(_near(x * theirs[0], y * ours[0], 1e-12) for x, y in pairs)


@lru_cache(maxsize=4096)
def _difference(relation: Any) -> Any:
    return relation.lhs - relation.rhs


@lru_cache(maxsize=1 << 14)
def _has(expression: Any, kind: type) -> bool:
    return expression.has(kind)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, sympy.Expr) and not value.is_Matrix


def _scalars(value: Any) -> Iterator[Any]:
    """The items of a list and the bounds of a range, with None for a part that is neither."""
    if isinstance(value, _CONTAINERS):
        items = value if isinstance(value, sympy.MatrixBase) else value.args
        for item in items:
            yield from _scalars(item)
    elif isinstance(value, sympy.Interval):
        yield from (end for end in value.args[:2] if not end.is_infinite)
    elif (
        isinstance(value, sympy.Rel)
        and (value.lhs.is_Symbol or isinstance(value.lhs, sympy.Tuple))
        and not value.rhs.free_symbols
    ):
        yield from _scalars(value.rhs)
    elif isinstance(value, sympy.Rel) and value.rhs.is_Symbol and not value.lhs.free_symbols:
        yield from _scalars(value.lhs)
    elif not _is_scalar(value):
        yield None
    elif not value.is_infinite:
        yield value


def evaluate(text: str) -> bool:
    """An answer too large to work out should time out here, once, and not in each comparison."""
    for scalar in filter(_is_scalar, _scalars(parse(text))):
        values(scalar)
    return True


def matches(answer: str, label: str) -> bool:
    first, second = parse(answer), parse(label)
    if first is None or second is None:
        return False
    verdict = compare(first, second)
    if verdict is None:
        return verify(second, first, allow_set_relation_comp=True, timeout_seconds=None)
    return verdict


def is_rational(text: str) -> bool:
    value = parse(text)
    return _is_scalar(value) and bool(sympy.simplify(value.doit()).is_Number)


def is_near(answer: str, label: str, tolerance: str) -> bool:
    both = parse(answer), parse(label)
    if not all(_is_scalar(each) and not each.free_symbols for each in both):
        return False
    ours, theirs = map(values, both)
    return bool(ours and theirs and abs(ours[0] - theirs[0]) <= float(tolerance) * abs(theirs[0]))


def serve(time_limit: float) -> None:
    logging.disable()
    ParserATNSimulator.adaptivePredict = predict_once
    mpmath.mp.dps = _DIGITS
    matches(r"x + \sin 2x", r"\frac{3\sqrt{5}+2\pi}{7}")  # The slow first call is not timed.
    questions: dict[str, Any] = {f.__name__: f for f in (evaluate, matches, is_rational, is_near)}
    print("ready", flush=True)
    for line in sys.stdin:
        name, *texts = json.loads(line)
        faulthandler.dump_traceback_later(time_limit, exit=True)
        try:
            verdict = questions[name](*texts)
        except Exception:  # sympy raises many kinds.
            verdict = name == "evaluate"
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(bool(verdict)), flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
