"""The conditions under a source's `filter`."""

from collections.abc import Mapping
from typing import Any

from lightning_cohort.core.errors import require


def passes(value: Any, condition: Any) -> bool:
    """A condition is a value, a list of values, {min: 5}, {contains: text} or {not: condition}."""
    if isinstance(condition, Mapping) and condition.keys() == {"not"}:
        return not passes(value, condition["not"])
    if isinstance(condition, Mapping) and condition.keys() == {"contains"}:
        return value is not None and str(condition["contains"]).lower() in str(value).lower()
    number = _number(value)
    if isinstance(condition, Mapping):
        bounds = {name: _number(bound) for name, bound in condition.items()}
        require(
            bounds.keys() <= {"min", "max"} and None not in bounds.values(),
            f"A filter's range takes the numbers min and max, not {dict(condition)}.",
        )
        low, high = bounds.get("min"), bounds.get("max")
        if number is None:
            return False
        return (low is None or number >= low) and (high is None or number <= high)
    choices = condition if isinstance(condition, list) else [condition]
    return any(
        str(value).strip().lower() == str(allowed).lower()
        or (number is not None and number == _number(allowed))
        for allowed in choices
    )


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
