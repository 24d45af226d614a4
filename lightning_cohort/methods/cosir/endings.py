"""Credit for ending a message. This is ours: the paper has none.

Statements are paid, and the end token is not. So training raises "state a rating" at every place,
the place after the last useful one too, and a repeat costs too little to undo that.
"""

from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

from lightning_cohort.records import Span, Turn

_SENTENCE_TAIL = 24  # Characters after a statement that may close its sentence, as in " as well."
_OVERRUN_TOKENS = 8  # The choice to go on is made in the first few.
_CLOSING_TOKENS = 16  # A message may close with a short remark.
_OVERRUN_ADVANTAGE, _END_ADVANTAGE = -0.5, 1.0


class Content(NamedTuple):
    """What a message said. Places are offsets in its text.

    Attributes:
        useful_until: Where its last new statement or request ends. 0 if it has none.
        repeat: The start and end of the first statement that it makes again.
        earned: The sum of its statements' rewards.
    """

    useful_until: int
    repeat: tuple[int, int] | None
    earned: float


def useful_end(statement_end: int, sentence_end: int) -> int:
    """Where a statement's useful part ends: with its sentence, unless that runs on."""
    return sentence_end if sentence_end <= statement_end + _SENTENCE_TAIL else statement_end


def ending_spans(group: Mapping[Turn, Content], weight: float) -> dict[Turn, list[Span]]:
    """Spans for a group's sampled messages. There are none unless one is cut off or repeats itself.

    A message with no useful part is neither paid for ending nor penalized for being cut off. While
    statements are still rare, either would teach a model to say nothing.
    """
    overran = {turn for turn, content in group.items() if turn.truncated or content.repeat}
    if not (overran and weight):
        return {}
    mean = fmean(content.earned for content in group.values())
    spans: dict[Turn, list[Span]] = {}
    for turn, content in group.items():
        last = len(turn.token_ids) - (not turn.truncated)
        useful = turn.span(0, content.useful_until, 0.0).end if content.useful_until else 0
        if turn in overran:
            penalty = weight * _OVERRUN_ADVANTAGE
            spans[turn] = [
                Span(start, min(start + _OVERRUN_TOKENS, end), 0.0, advantage=penalty)
                for start, end in _overruns(turn, content, useful, last)
            ]
        elif useful and last - useful <= _CLOSING_TOKENS and content.earned >= mean - 1e-9:
            spans[turn] = [Span(last, last + 1, 0.0, advantage=weight * _END_ADVANTAGE)]
    return spans


def _overruns(turn: Turn, content: Content, useful: int, last: int) -> list[tuple[int, int]]:
    """The ranges of tokens that should not have been written: a repeat, and a long tail.

    A short tail may be a new statement that the limit cut off.
    """
    repeat = content.repeat and turn.span(*content.repeat, 0.0)
    if useful and repeat and repeat.start >= useful:
        return [(useful, last)]
    found = [(repeat.start, repeat.end)] if repeat else []
    if useful and turn.truncated and last - useful > _CLOSING_TOKENS:
        found.append((useful, last))
    return found
