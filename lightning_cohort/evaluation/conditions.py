"""What a held-out score depends on besides the weights, and which scores can be compared."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from lightning_cohort.core.alike import CODE, differences

Conditions = Mapping[str, Any]
"""A score's facts (see core/alike.py). Empty where a run did not store them."""

History = Mapping[int, Conditions]
"""A run's conditions, by the step from which they held."""


def hashed(digest: str) -> dict[str, str]:
    """A condition of which only a hash is stored, and which a message therefore does not quote."""
    return {"hash": digest}


def code_facts(conditions: Conditions) -> dict[str, Any]:
    """The conditions that are fingerprints of a user's code."""
    return {key: value for key, value in conditions.items() if key.endswith(CODE)}


def difference(then: Conditions, now: Conditions) -> str | None:
    """Why two scores cannot be compared, or None if they can."""
    if bool(then) != bool(now):
        return "one of the scores has no stored conditions"
    reasons = []
    for key, before, after in differences(then, now):
        if _is_quoted(key, before) and _is_quoted(key, after):
            reasons.append(f"{key} was {before!r}, and is {after!r}")
        else:
            reasons.append(f"{key} changed")
    return "; ".join(reasons) or None


def _is_quoted(key: str, value: Any) -> bool:
    """Whether a message may show the value. A task's texts may hold a secret."""
    if key.startswith("task."):
        return isinstance(value, int | float | None)
    return not isinstance(value, Mapping)


def conditions_at(history: History, step: int) -> Conditions:
    return history.get(max((n for n in history if n <= step), default=-1), {})


def first_and_last(steps: Iterable[int], history: History) -> list[int]:
    """The last of the steps that were scored, after the first that can be compared with it."""
    scored = sorted(steps)
    last = conditions_at(history, max(scored, default=0))
    alike = [step for step in scored if not difference(conditions_at(history, step), last)]
    return sorted({*alike[:1], *alike[-1:]})


def changes(steps: Iterable[int], history: History) -> Iterator[str]:
    """A sentence for each scored step at which the conditions changed."""
    for before, step in pairwise(sorted(steps)):
        if reason := difference(conditions_at(history, before), conditions_at(history, step)):
            yield (
                f"Held-out scores at step {step} cannot be compared with those at step {before}: "
                f"{reason}. `validate --compare` scores the start and a checkpoint alike."
            )
