"""Fit a request's fields to a server. Each hosted API refuses or ignores different ones."""

import re
from collections.abc import Collection, Iterator
from typing import Any

Body = dict[str, Any]

FULL_CONTEXT = re.compile(
    r"context[ _](length|window|size|limit)|maximum model length|(prompt|input) is too long"
    r"|input token count.{0,20} exceeds",
    re.IGNORECASE,
)
_LIMIT, _OLD_LIMIT = "max_completion_tokens", "max_tokens"
# The fields that may be dropped. If an error names several, the first in this order is dropped.
_OPTIONAL = ("seed", "top_p", _LIMIT, "temperature")
_LIMIT_TOO_HIGH = re.compile(
    r"max_\w*tokens\b.{0,60}(too large|at most|less than|exceed|>|<=)", re.IGNORECASE
)
_SMALLEST_HALVED_LIMIT = 256


def token_limit(body: Body) -> int | None:
    """A request's token limit, or None. For llama.cpp and Ollama, -1 also means no limit."""
    limits = (body.get(name) for name in (_LIMIT, _OLD_LIMIT))
    return max((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)


class Fields:
    """Remembers which fields a server refuses. The user's `fixed` fields never change."""

    def __init__(self, fixed: Collection[str]) -> None:
        self._fixed = {*fixed, _LIMIT} if _OLD_LIMIT in fixed else {*fixed}
        self._refused: set[tuple[str, Any]] = set()
        self.refuses_old_limit = False

    def fitted(self, body: Body) -> Body:
        for name in _OPTIONAL:
            if name in body and _refusal(body, name) in self._refused:
                body = _without(body, name)
        return body

    def after_refusal(self, body: Body, error: str) -> Body | None:
        """The request to try next, or None if the error names nothing that may change."""
        if FULL_CONTEXT.search(error) or _LIMIT_TOO_HIGH.search(error):
            return self._with_half_the_limit(body)
        for name in _OPTIONAL:
            if name in body and name not in self._fixed and re.search(rf"\b{name}\b", error, re.I):
                return _without(body, name)
        return None

    def after_overrun(self, body: Body) -> Body | None:
        """The request with its limit as `max_tokens`, the only name that Ollama obeys, or None."""
        if _LIMIT not in body or _LIMIT in self._fixed or self.refuses_old_limit:
            return None
        return _without(body, _LIMIT)

    def learn(self, asked: Body, accepted: Body) -> None:
        dropped = (name for name in _OPTIONAL if name in asked and name not in accepted)
        self._refused |= {_refusal(asked, name) for name in dropped}

    def _with_half_the_limit(self, body: Body) -> Body | None:
        """The request with half its token limit, to fit the context. None if that is too few."""
        for name in {_LIMIT, _OLD_LIMIT} - self._fixed:
            if body.get(name, 0) // 2 >= _SMALLEST_HALVED_LIMIT:
                return body | {name: body[name] // 2}
        return None


def differences(asked: Body, accepted: Body) -> Iterator[str]:
    """Describe each change to a request that can change its reply."""
    if "seed" in asked.keys() - accepted.keys():
        yield "refuses a seed, so its sampled replies cannot be repeated"
    if "temperature" in asked.keys() - accepted.keys():
        yield f"refuses a temperature of {asked['temperature']:g}, so it samples at its own"
    if "top_p" in asked.keys() - accepted.keys() and asked["top_p"] < 1:
        yield f"refuses a top_p of {asked['top_p']:g}, so it uses its own"
    if token_limit(asked) != token_limit(accepted):
        yield "has no room for max_new_tokens, so some of its replies get fewer"


def _refusal(body: Body, name: str) -> tuple[str, Any]:
    """The key that remembers a refusal. For temperature and top_p, it includes the value."""
    return name, body[name] if name in ("temperature", "top_p") else None


def _without(body: Body, name: str) -> Body:
    rest = {key: value for key, value in body.items() if key != name}
    return rest | {_OLD_LIMIT: body[name]} if name == _LIMIT else rest
