"""The conditions under a source's `filter`."""

import math
from collections.abc import Mapping
from typing import Any

from lightning_cohort.core.errors import require
from lightning_cohort.data.cells import is_filled


def passes(value: Any, condition: Any) -> bool:
    """A condition is a value, a list of values, {min: 5}, {contains: text} or {not: condition}.

    Null and "" both match a blank cell, since each file format has its own way to write one.
    """
    if isinstance(condition, Mapping) and condition.keys() == {"not"}:
        return not passes(value, condition["not"])
    if isinstance(condition, Mapping) and condition.keys() == {"contains"}:
        return value is not None and str(condition["contains"]).lower() in str(value).lower()
    number = _number(value)
    if isinstance(condition, Mapping):
        bounds = {name: _number(bound) for name, bound in condition.items()}
        require(
            bounds.keys() <= {"min", "max"} and not any(map(math.isnan, bounds.values())),
            f"A filter's range takes the numbers min and max, not {dict(condition)}.",
        )
        return bounds.get("min", -math.inf) <= number <= bounds.get("max", math.inf)
    choices = condition if isinstance(condition, list) else [condition]
    if not is_filled(value):
        return not all(map(is_filled, choices))
    text = str(value).strip().lower()
    return any(text == str(x).lower() or number == _number(x) for x in filter(is_filled, choices))


def _number(value: Any) -> float:
    """NaN, which fails every comparison, if the value is no number."""
    try:
        return float(value)
    except (TypeError, ValueError):
        return math.nan
