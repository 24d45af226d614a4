"""Credit for ending a message. This is ours: the paper has none.

Statements are paid, and the end token is not. So training raises "state a rating" at every place,
the place after the last useful one too, and a repeat costs too little to undo that.
"""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from lightning_cohort.records import Span, Turn

_OVERRUN_TOKENS = 8  # The choice to go on is made in the first few.
_OVERRUN_ADVANTAGE, _END_ADVANTAGE = -0.5, 1.0


class Content(NamedTuple):
    """What a message said.

    Attributes:
        useful_until: Where in its text the last new statement or request ends. 0 if it has none.
        repeats: Whether it makes a statement twice.
        earned: The sum of its statements' rewards.
    """

    useful_until: int
    repeats: bool
    earned: float


def ending_spans(group: Mapping[Turn, Content], weight: float) -> dict[Turn, list[Span]]:
    """Spans for a group's sampled messages. There are none unless one is cut off or repeats itself.

    Only what follows the useful part is penalized, and only a message with such a part is paid
    for ending. A penalty on the whole of a cut-off message would teach silence.
    """
    overran = {turn for turn, content in group.items() if turn.truncated or content.repeats}
    mean = fmean(content.earned for content in group.values())
    spans: dict[Turn, list[Span]] = {}
    for turn, content in group.items() if overran and weight else ():
        last = len(turn.token_ids) - (not turn.truncated)
        if turn in overran:
            start = (
                turn.span(0, content.useful_until, 0.0).end if content.useful_until else last // 2
            )
            if start < (end := min(start + _OVERRUN_TOKENS, last)):
                spans[turn] = [Span(start, end, 0.0, advantage=weight * _OVERRUN_ADVANTAGE)]
        elif content.useful_until and content.earned >= mean - 1e-9:
            spans[turn] = [Span(last, last + 1, 0.0, advantage=weight * _END_ADVANTAGE)]
    return spans
