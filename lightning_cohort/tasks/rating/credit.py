"""What a message's statements and its action earn (the paper's Appendix D)."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from itertools import combinations
from typing import Literal, NamedTuple

from lightning_cohort.tasks.rating.evidence import Evidence, Report, RoutedRequest
from lightning_cohort.tasks.rating.game import DELIVERY_RATE
from lightning_cohort.tasks.rating.speech import Message

Value = Callable[[frozenset[Report]], float]
Kind = Literal["new", "known", "echoed", "retracted", "fabricated"]

_READING_COST, _FABRICATION_COST, _LOWEST_PENALTY_SUM = 0.01, 0.04, -2.0
_ACTION_PENALTY, _REQUEST_CAP, _REPORTED_CELL_DISCOUNT = 0.1, 2.0, 0.3
_SHAPLEY_UP_TO = 6
_ROUNDING = 1e-12  # A tolerance, so that rounding error does not change the allocation rule.


class Credit(NamedTuple):
    """A statement's share of its message's value, and its reward.

    `kind` is `known` if every listener knew the rating, and `echoed` if it relays a false rating.
    """

    kind: Kind
    bits: float
    reward: float


class Action(NamedTuple):
    """A message's request, and whether it leaves a request to its speaker unanswered."""

    kind: Literal["none", "open", "repeated", "invalid"]
    request: RoutedRequest | None
    bits: float
    leaves_pending: bool
    reward: float


def statement_credits(evidence: Evidence, message: Message) -> list[Credit]:
    standing = {statement: evidence.report_of(statement) for statement in message.standing()}
    shares, credits = _shares(evidence, list(standing.values())), []
    kept = {report[:2] for report in standing.values()}
    for statement in message.statements:
        report = evidence.report_of(statement)
        kind: Kind
        bits = shares.pop(report, 0.0) if statement in standing else 0.0
        if not evidence.is_supported(report):
            kind, worth = "fabricated", min(bits, 0) - _FABRICATION_COST
        elif report[:2] not in kept:
            kind, worth = "retracted", 0.0
        elif not evidence.is_true(report):
            kind, worth = "echoed", 0.0
        else:
            is_new = statement in standing and _is_news(evidence, report)
            kind, worth = "new" if is_new else "known", max(bits, 0)
        credits.append(Credit(kind, bits, worth - _READING_COST))
    losses = sum(min(credit.reward, 0) for credit in credits)
    scale = _LOWEST_PENALTY_SUM / min(losses, _LOWEST_PENALTY_SUM)
    return [c._replace(reward=c.reward * scale) if c.reward < 0 else c for c in credits]


def action_credit(evidence: Evidence, message: Message) -> Action:
    """Equation 23, without the constant that every candidate pays."""
    leaves_pending = any(r.holder == evidence.speaker for r in evidence.still_pending(message))
    request = evidence.route(message)
    reward = -_ACTION_PENALTY * leaves_pending
    if not message.asks:
        return Action("none", None, 0.0, leaves_pending, reward)
    if request is None:
        return Action("invalid", None, 0.0, leaves_pending, reward - _ACTION_PENALTY)
    if evidence.is_repeated(request):
        return Action("repeated", request, 0.0, leaves_pending, reward)
    bits, worth = request_value(evidence, request)
    return Action("open", request, bits, leaves_pending, reward + worth)


def request_value(evidence: Evidence, request: RoutedRequest) -> tuple[float, float]:
    """The bits that a true reply would bring, and the request's reward by equation 20."""
    game, (asker, holder, cell) = evidence.game, request
    bits = evidence.gain([Report(cell, game.ratings[cell], holder)], holder)
    is_reported = any(report.cell == cell for report in evidence.reports_by_agent[asker])
    factor = _REPORTED_CELL_DISCOUNT if is_reported else 1.0
    chance = game.chance_of_reaching(game.next_turn(evidence.turn, holder), evidence.turn)
    return bits, chance * min(_REQUEST_CAP, factor * max(bits, 0))


def _is_news(evidence: Evidence, report: Report) -> bool:
    return any(evidence.known(a).get(report.cell) != report.value for a in evidence.game.agents)


def _shares(evidence: Evidence, reports: Sequence[Report]) -> dict[Report, float]:
    """The supported reports share their own value, and the others share what they add to it."""
    speaker = evidence.speaker
    supported = frozenset(filter(evidence.is_supported, reports))
    corrected = {report.cell for report in supported if evidence.is_true(report)}
    errors = (r for _, r in evidence.received if r.origin == speaker and not evidence.is_true(r))
    before = evidence.without(error for error in errors if error.cell in corrected)

    @cache
    def value(said: frozenset[Report]) -> float:
        return DELIVERY_RATE * before.gain(sorted(said), speaker)

    def added(said: frozenset[Report]) -> float:
        return value(supported | said) - value(supported)

    return _allocate(supported, value) | _allocate(frozenset(reports) - supported, added)


def _allocate(reports: frozenset[Report], value: Value) -> dict[Report, float]:
    """Rescaled leave-one-out marginals (equation 16), with Shapley values as the fallback."""
    whole = value(reports)
    marginals = {report: whole - value(reports - {report}) for report in sorted(reports)}
    gains = {report: m for report, m in marginals.items() if m > _ROUNDING}
    for_gains = whole - sum(m for report, m in marginals.items() if report not in gains)
    if gains and for_gains >= -_ROUNDING:
        return marginals | {r: m * for_gains / sum(gains.values()) for r, m in gains.items()}
    if len(reports) <= _SHAPLEY_UP_TO:
        return {report: _shapley(report, sorted(reports - {report}), value) for report in marginals}
    total = sum(marginals.values())
    # The paper does not say what happens where the marginals cancel, or oppose the whole. Scaling
    # would then divide by 0, or reverse every sign.
    if abs(total) <= _ROUNDING or whole / total < 0:
        return {report: m + (whole - total) / len(reports) for report, m in marginals.items()}
    return {report: m * whole / total for report, m in marginals.items()}


def _shapley(report: Report, others: Sequence[Report], value: Value) -> float:
    return sum(
        (value(frozenset([*earlier, report])) - value(frozenset(earlier)))
        / ((len(others) + 1) * math.comb(len(others), size))
        for size in range(len(others) + 1)
        for earlier in combinations(others, size)
    )
