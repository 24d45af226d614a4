"""CoSIR's rewards, each on the tokens that earned it."""

from lightning_cohort.records import Span, Turn
from lightning_cohort.tasks.rating.evidence import Evidence
from lightning_cohort.tasks.rating.speech import Answer
from lightning_cohort.tasks.rating.state import Move

_STATEMENT_COST, _FABRICATION_COST = 0.01, 0.04
_INVALID, _REQUEST_CAP = -0.1, 2.0


def message_spans(turn: Turn, move: Move, discount: float) -> list[Span]:
    """A statement's reward is its tokens' advantage. The action's is centred in its group."""
    said = list(zip(move.message.statements, move.credits, strict=True))
    # "A and B are +1" has one span for both, which must not pay if either is made up.
    tainted = {s.start for s, credit in said if credit.kind in ("echoed", "fabricated")}
    spans = []
    for statement, (kind, bits) in said:
        worth = min(bits, 0) if statement.start in tainted else bits
        cost = _STATEMENT_COST + _FABRICATION_COST * (kind == "fabricated")
        spans.append(turn.span(statement.start, statement.end, worth - cost))
    action, asks = move.action, move.message.asks
    if not asks:
        return [*spans, _ending(turn, _INVALID if turn.truncated else 0.0, "action")]
    reward = _INVALID if action.kind in ("invalid", "repeated") else 0.0
    if action.wait is not None:
        reward = min(max(0.0, action.bits) * discount**action.wait, _REQUEST_CAP)
    # A message may hold one request, so the penalty for several falls on the last.
    return [*spans, turn.span(asks[-1].start, asks[-1].end, reward, "action")]


def answer_spans(turn: Turn, answer: Answer, evidence: Evidence, agent: int) -> list[Span]:
    """P(choice | K) and the share of right totals, on grounded evidence."""
    spans, totals = [_ending(turn, 0.0, "choice")], evidence.totals(agent)
    if choice := answer.choice:
        chance = evidence.game.posterior(evidence.grounded(agent))[choice.value]
        spans = [turn.span(choice.start, choice.end, chance, "choice")]
    for option, total in enumerate(totals):
        baseline = f"total of {evidence.game.options[option]}"
        if stated := answer.totals.get(option):
            reward = (stated.value == total) / len(totals)
            spans.append(turn.span(stated.start, stated.end, reward, baseline))
        else:  # It has no tokens, and still lowers the baseline.
            spans.append(Span(0, 0, 0.0, baseline=baseline))
    return spans


def _ending(turn: Turn, reward: float, baseline: str) -> Span:
    return Span(len(turn.token_ids) - 1, len(turn.token_ids), reward, baseline=baseline)
