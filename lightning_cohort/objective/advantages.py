"""From rewards to one advantage per token."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev

from lightning_cohort.core.errors import require
from lightning_cohort.records import Episode, Span, Turn

_EPSILON = 1e-4


def group_advantages(rewards: Sequence[float | None], scale: bool = True) -> list[float]:
    """(reward - mean) / (std + epsilon), or only centred. A missing reward gets 0."""
    known = [reward for reward in rewards if reward is not None]
    # Rewards that differ by rounding alone must not be scaled up into a signal.
    if not known or math.isclose(min(known), max(known), rel_tol=1e-9, abs_tol=1e-12):
        return [0.0] * len(rewards)
    mean = fmean(known)
    spread = stdev(known) + _EPSILON if scale else 1.0
    return [0.0 if reward is None else (reward - mean) / spread for reward in rewards]


def token_advantages(episodes: Sequence[Episode], scale: bool = True) -> dict[Turn, list[float]]:
    """The advantages of every turn that takes part in the loss, zero or not."""
    advantages: dict[Turn, list[float]] = {}
    for group in (group for episode in episodes for group in episode.groups()):
        turns = [t for t in group if t.trainable and t.is_scored]
        rewards = [_checked_reward(turn) for turn in turns]
        for turn, value in zip(turns, group_advantages(rewards, scale), strict=True):
            advantages[turn] = [value] * len(turn.token_ids)
        for turn, span, value in _span_advantages(turns):
            for index in range(span.start, span.end):
                advantages[turn][index] += value
    return advantages


def penalize_overlong(episodes: Sequence[Episode], max_length: int, cache: int) -> None:
    """Add DAPO's soft length penalty (Yu et al., arXiv 2503.14476, equation 13) to the rewards."""
    for turn in (turn for episode in episodes for turn in episode.turns):
        if turn.is_scored and turn.logprobs and not turn.demonstration:
            # A tool's result that did not fit has cut the reply off, and is not among its tokens.
            length = max_length if turn.truncated else len(turn.token_ids)
            penalty = max(-1.0, min(0.0, (max_length - cache - length) / cache))
            turn.rewards["overlong_penalty"] = penalty
            turn.reward = (turn.reward or 0.0) + penalty


def _span_advantages(turns: list[Turn]) -> list[tuple[Turn, Span, float]]:
    by_baseline = defaultdict(list)
    for turn in turns:
        for span in turn.spans:
            if span.advantage is None:
                by_baseline[span.baseline].append((turn, span))
    found = [(t, s, s.advantage) for t in turns for s in t.spans if s.advantage is not None]
    for baseline, members in by_baseline.items():
        values = [float(span.reward) for _, span in members]
        if baseline is not None:
            values = group_advantages(values, scale=False)
        found += [(*member, value) for member, value in zip(members, values, strict=True)]
    return found


def _checked_reward(turn: Turn) -> float | None:
    for reward in (turn.reward, *(x for span in turn.spans for x in (span.reward, span.advantage))):
        require(
            reward is None or math.isfinite(reward),
            f"The method gave policy '{turn.policy}' a reward of {reward}. Rewards must be "
            "finite; use None to leave a turn out.",
        )
    for span in turn.spans:
        require(
            0 <= span.start <= span.end <= len(turn.token_ids),
            f"The method rewarded tokens {span.start}:{span.end} of a turn that has "
            f"{len(turn.token_ids)}.",
        )
    return None if turn.reward is None else float(turn.reward)
