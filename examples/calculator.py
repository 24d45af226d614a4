"""A tool: a function with type hints, and a docstring that describes each argument."""

import operator
import re

_SIGNS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


def calculator(expression: str) -> int:
    """Add, subtract or multiply two whole numbers.

    Args:
        expression: Such as "12 * 34".
    """
    if not (match := re.fullmatch(r"\s*(-?\d+)\s*([-+*])\s*(-?\d+)\s*", expression)):
        raise ValueError("write two whole numbers with +, - or * between them")
    return _SIGNS[match[2]](int(match[1]), int(match[3]))
