"""The verifier's child process. It imports nothing of this package.

Each input line is a JSON list: `[answer]` asks whether it parses, `[answer, label]` whether they
match. At the time limit the process ends itself, so it never outlives a killed parent for long.
"""

import faulthandler
import json
import logging
import re
import sys
from functools import lru_cache
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify


@lru_cache(maxsize=4096)
def read(text: str) -> Any:
    latex = re.sub(r"(?<=\d)[eE]([-+]?\d+)$", r"\\times 10^{\1}", " ".join(text.split()))
    latex = re.sub(r"(?<!\\)([%$])", r"\\\1", latex)
    # math-verify finds bare LaTeX only between delimiters.
    found = parse(
        f"$\\boxed{{{latex}}}$",
        [LatexExtractionConfig(boxed_match_priority=0)],
        fallback_mode="no_fallback",
        extraction_mode="first_match",
        parsing_timeout=None,
    )
    return found[0] if found else None


def parses(text: str) -> bool:
    value = read(text)
    if isinstance(value, sympy.Expr) and value.is_number:
        # An answer too large to work out should time out here, once, and not in each comparison.
        value.doit()
    return value is not None


def matches(answer: str, label: str) -> bool:
    first, second = read(answer), read(label)
    if first is None or second is None:
        return False
    return verify(second, first, timeout_seconds=None) and not differ(first, second)


def differ(first: Any, second: Any) -> bool:
    """Catch what math-verify lets through: tiny numbers, and equations it cannot solve."""
    if isinstance(first, sympy.Eq) and isinstance(second, sympy.Eq):
        if first.lhs == second.lhs:
            return differ(first.rhs, second.rhs)
        left, right = first.lhs - first.rhs, second.lhs - second.rhs
        return bool(sympy.simplify(left / right).free_symbols)
    if isinstance(first, sympy.Eq):
        is_working = first.lhs.is_number or first.lhs.is_Symbol or first.rhs != 0
        return not is_working or differ(first.rhs, second)
    if isinstance(second, sympy.Eq):
        return differ(second, first)
    if isinstance(first, sympy.Tuple | sympy.MatrixBase) and type(first) is type(second):
        return any(map(differ, first, second))
    if not all(isinstance(value, sympy.Expr) and value.is_number for value in (first, second)):
        return False
    if first.has(sympy.UnevaluatedExpr) or second.has(sympy.UnevaluatedExpr):
        return False  # A percentage: math-verify lets "9%" stand for 9 or for 0.09.
    tolerance = 1e-5 if first.has(sympy.Float) or second.has(sympy.Float) else 1e-30
    x, y = (sympy.N(value.doit(), 50, chop=False) for value in (first, second))
    if x == y or not (x.is_finite and y.is_finite):
        return False
    if x == 0 or y == 0:
        return sympy.simplify(first - second) != 0
    return bool(abs(x - y) > tolerance * max(abs(x), abs(y)))


def serve(time_limit: float) -> None:
    logging.disable()
    matches("x + 1", "\\frac{1}{2}")  # The parser's slow first call is not charged to an answer.
    print("ready", flush=True)
    for line in sys.stdin:
        texts = json.loads(line)
        faulthandler.dump_traceback_later(time_limit, exit=True)
        try:
            verdict = parses(*texts) if len(texts) == 1 else matches(*texts)
        except Exception:  # sympy raises many kinds; each means that the grader failed.
            verdict = None
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(verdict), flush=True)


if __name__ == "__main__":
    serve(float(sys.argv[1]))
