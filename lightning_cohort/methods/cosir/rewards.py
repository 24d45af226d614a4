"""From a group's rewards to the advantage of each token (the paper's Appendices E and F.2).

The rewards of statements and actions are in tasks/rating/credit.py.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from statistics import fmean

from lightning_cohort.methods.cosir.endings import Content, ending_spans, useful_end
from lightning_cohort.records import Span, Turn
from lightning_cohort.tasks.rating import MIN_PROBABILITY, Move, State, sentence_at, spoken_text

ACTION_TOLERANCE = 0.03
_ACTION_WEIGHT = 16
_DEMONSTRATION_CLIP = 0.5
_LINKING_TOKENS = 3  # Tokens of a minimal statement besides its names and value: "is rated on"


def reward_messages(moves: Mapping[Turn, Move], ending_weight: float) -> None:
    """Write the spans of one speaking turn's candidates."""
    sums = [sum(c.reward for c in m.credits) for t, m in moves.items() if not t.demonstration]
    actions = action_advantages(moves)
    sampled = {turn: _content(turn, move) for turn, move in moves.items() if not turn.demonstration}
    endings = ending_spans(sampled, ending_weight)
    for turn, move in moves.items():
        # If the action's advantage is 0, tokens that it shares keep the statement's advantage.
        reserved = _action_tokens(turn, move) if actions[turn] else set()
        turn.spans = [
            *_statement_spans(turn, move, reserved, is_zeroed=_are_equal(sums)),
            *action_spans(turn, move, actions[turn]),
            *endings.get(turn, ()),
        ]
    _drop_zero_advantage_group(moves)


def action_advantages(moves: Mapping[Turn, Move]) -> dict[Turn, float]:
    """Equation 27. Demonstrations enter neither the best reward nor the mean."""
    rewards = {turn: move.action.reward for turn, move in moves.items()}
    sampled = [turn for turn in moves if not turn.demonstration]
    best = max(rewards[turn] for turn in sampled)
    rewards |= {turn: best for turn in sampled if best - rewards[turn] < ACTION_TOLERANCE}
    advantages = dict(zip(sampled, _centred([rewards[turn] for turn in sampled]), strict=True))
    mean, limit = fmean(rewards[turn] for turn in sampled), _DEMONSTRATION_CLIP
    return {t: advantages.get(t, max(-limit, min(rewards[t] - mean, limit))) for t in moves}


def action_spans(turn: Turn, move: Move, advantage: float) -> list[Span]:
    tokens = _action_tokens(turn, move)
    return _spans(tokens, move.action.reward, advantage * _ACTION_WEIGHT / max(len(tokens), 1))


def reward_answers(turns: Sequence[Turn], state: State, agent: int) -> None:
    """Write the spans of a group of private answers, by equations 24 and 28."""
    game, known = state.game, state.evidence.known(agent)
    answers, chances = [state.answer(turn) for turn in turns], game.posterior(known)
    choices = [max(chances[a.choice.value], MIN_PROBABILITY) if a.choice else 0.0 for a in answers]
    totals = [
        [(o in a.totals and a.totals[o].value == total) / len(game.options) for a in answers]
        for o, total in enumerate(game.totals(known))
    ]
    for n, (turn, answer) in enumerate(zip(turns, answers, strict=True)):
        lines = {o: _tokens(turn, total.start, total.end) for o, total in answer.totals.items()}
        choice = set(range(len(turn.token_ids)))
        if answer.choice:
            sentence = sentence_at(spoken_text(turn), answer.choice.start)
            choice = _tokens(turn, *sentence) | _end_token(turn)
        choice = choice.difference(*lines.values())
        turn.spans = _spans(choice, choices[n], _centred(choices)[n])
        for option, rewards in enumerate(totals):
            turn.spans += _spans(lines.get(option, choice), rewards[n], _centred(rewards)[n])
    _drop_zero_advantage_group(turns)


def _content(turn: Turn, move: Move) -> Content:
    """A message's useful part runs to its last news or first request, and any full stop nearby."""
    said, text = list(zip(move.message.statements, move.credits, strict=True)), spoken_text(turn)
    firsts = {statement[:2]: statement for statement, _ in reversed(said)}
    news = {statement[:2] for statement, credit in said if credit.kind == "new"}
    ends = [firsts[fact].end for fact in news] + [ask.end for ask in move.message.asks[:1]]
    until = max(ends, default=0)
    if until:
        until = useful_end(until, sentence_at(text, until - 1)[1])
    repeat = next(((s.start, s.end) for s, _ in said if s is not firsts[s[:2]]), None)
    return Content(until, repeat, sum(credit.reward for _, credit in said))


def _statement_spans(turn: Turn, move: Move, reserved: set[int], is_zeroed: bool) -> list[Span]:
    said = list(zip(move.message.statements, move.credits, strict=True))
    # "A and B are +1" has one span for both, which must not pay if either is made up.
    tainted = {statement.start for statement, credit in said if credit.kind == "fabricated"}
    spans = []
    for statement, credit in said:
        tokens = _tokens(turn, statement.start, statement.end)
        anchors = sum(len(_tokens(turn, *anchor)) for anchor in statement.anchors)
        # Each token gets the whole reward, so filler would otherwise multiply it.
        weight = min(1, (anchors + _LINKING_TOKENS) / max(len(tokens), 1))
        worth = min(credit.reward, 0) if statement.start in tainted else credit.reward
        # A fabricated statement keeps its penalty on tokens that it shares with the action.
        tokens -= set() if credit.kind == "fabricated" else reserved
        spans += _spans(tokens, credit.reward, 0.0 if is_zeroed else worth * weight)
    return spans


def _action_tokens(turn: Turn, move: Move) -> set[int]:
    """The request, or with none the closing sentence, and the end token."""
    text, asks = spoken_text(turn), move.message.asks
    place = (asks[0].start, asks[0].end) if asks else sentence_at(text, len(text.rstrip()) - 1)
    return _tokens(turn, *place) | _end_token(turn)


def _tokens(turn: Turn, start: int, end: int) -> set[int]:
    span = turn.span(start, end, 0.0)
    return set(range(span.start, min(span.end, len(turn.token_ids)))) if start < end else set()


def _end_token(turn: Turn) -> set[int]:
    return set() if turn.truncated else {len(turn.token_ids) - 1}


def _spans(tokens: Collection[int], reward: float, advantage: float) -> list[Span]:
    """A span for each run of adjacent tokens. Only the first reports the reward."""
    runs = [
        [token for _, token in run]
        for _, run in groupby(enumerate(sorted(tokens)), lambda pair: pair[1] - pair[0])
    ]
    spans = [Span(run[0], run[-1] + 1, 0.0, advantage=advantage) for run in runs]
    spans = spans or [Span(0, 0, 0.0, advantage=0.0)]
    spans[0].reward = reward
    return spans


def _are_equal(values: Sequence[float]) -> bool:
    return max(values) - min(values) < 1e-9


def _centred(values: Sequence[float]) -> list[float]:
    """Exact zeros for equal values, since the KL term picks its tokens by that."""
    return [0.0 if _are_equal(values) else value - fmean(values) for value in values]


def _drop_zero_advantage_group(turns: Collection[Turn]) -> None:
    has_signal = any(span.advantage for turn in turns for span in turn.spans)
    for turn in turns:
        turn.trainable = has_signal
