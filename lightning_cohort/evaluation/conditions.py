"""What a held-out score depends on besides the weights, and which scores can be compared."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

from lightning_cohort.core.secrets import without_secrets

Conditions = Mapping[str, Any]
"""Plain data, by the name that a message gives it. It is empty where a run did not store it."""

History = Mapping[int, Conditions]
"""A run's conditions, by the step from which they held."""

CODE = "'s code"
"""Ends the name of a condition that is a fingerprint of a user's code."""


def hashed(digest: str) -> dict[str, str]:
    """A condition of which only a hash is stored, and which a message therefore does not quote."""
    return {"hash": digest}


def difference(then: Conditions, now: Conditions) -> str | None:
    """Why two scores cannot be compared, or None if they can."""
    if bool(then) != bool(now):
        return "an earlier release stored no conditions with its scores"

    def matters(key: str) -> bool:
        if key == "top_p":
            return bool(then.get("temperature") or now.get("temperature"))
        return not key.endswith(CODE) or (key in then and key in now)

    reasons = []
    for key in filter(matters, {**then, **now}):
        before, after = then.get(key), now.get(key)
        if key.startswith("task."):
            before, after = (without_secrets(each, key[len("task.") :]) for each in (before, after))
        if before == after:
            continue
        if _is_quoted(key, before) and _is_quoted(key, after):
            reasons.append(f"{key} was {before!r}, and is {after!r}")
        else:
            reasons.append(f"{key} changed")
    return "; ".join(reasons) or None


def _is_quoted(key: str, value: Any) -> bool:
    """A task's text is not, since a run of an earlier release may have stored a secret in it."""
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
