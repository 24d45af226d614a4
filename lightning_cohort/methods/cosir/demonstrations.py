"""Demonstrations of a request, where asking is the best action (the paper's Appendix F.3)."""

from collections.abc import Mapping

from lightning_cohort.methods.cosir.rewards import ACTION_TOLERANCE
from lightning_cohort.records import Turn
from lightning_cohort.tasks.rating import (
    Evidence,
    Move,
    RoutedRequest,
    State,
    prompts,
    request_value,
    spoken_text,
)


def request_demonstrations(state: State, sampled: Mapping[Turn, Move], count: int) -> list[str]:
    """The first untruncated candidate up to its first request, followed by the best request."""
    if not (count and (best := best_request(state.evidence))):
        return []
    opening = ""
    if turn := next((turn for turn in sampled if not turn.truncated), None):
        asks = sampled[turn].message.asks
        opening = spoken_text(turn)[: asks[0].start if asks else None].strip()
    joint = " " if opening.endswith((".", "!", "?")) else "\n"
    scripts = [
        f"{opening}{joint}{prompts.question(state.game, best.holder, best.cell, wording)}".lstrip()
        for wording in prompts.QUESTIONS
    ]
    route, parse = state.evidence.route, state.parser.message
    return [script for script in scripts if route(parse(script, state.game)) == best][:count]


def best_request(evidence: Evidence) -> RoutedRequest | None:
    """None if no request beats not asking by the tolerance."""
    game, asker = evidence.game, evidence.speaker
    requests = [
        RoutedRequest(asker, holder, cell)
        for holder in game.agents
        for cell in game.briefings[holder]
        if cell not in game.briefings[asker]
    ]
    values = {r: request_value(evidence, r)[1] for r in requests if not evidence.is_repeated(r)}
    best = max(values, key=values.__getitem__, default=None)
    return best if best and values[best] >= ACTION_TOLERANCE else None
