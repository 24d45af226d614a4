"""CoSIR's training games on SplitQATask, and the advantages of their tokens."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from lightning_cohort.methods.cosir.endings import Content, ending_spans, useful_end
from lightning_cohort.methods.cosir.sentence_credit import (
    Claim,
    Message,
    read_messages,
    value_messages,
)
from lightning_cohort.records import Episode, Generate, Span, Turn
from lightning_cohort.tasks import Seating

if TYPE_CHECKING:
    from lightning_cohort.tasks import SplitQATask

_SENTENCE_TOKENS = 16  # Every sentence weighs as this many tokens, as the paper's actions do.


def play(
    task: "SplitQATask",
    seatings: Sequence[Seating],
    generate: Generate,
    *,
    reader: str,
    candidates: int,
    answers: int,
) -> tuple[list[Episode], dict[Turn, list[Claim]]]:
    """The episodes, and each candidate message's valued sentences. Only the reader sees a label."""
    games = [task.opening(seating) for seating in seatings]
    episodes = [Episode(seating.problem) for seating in seatings]
    messages: dict[Turn, Message] = {}
    for _ in range(task.rounds * task.agents):
        groups = generate([game.message_request(n=candidates, offsets=True) for game in games])
        for game, episode, turns in zip(games, episodes, groups, strict=True):
            label = task.spelled_label(episode.problem)
            messages |= zip(turns, read_messages(game, turns, label), strict=True)
            episode.turns += turns
            turns[0].notes["played"] = True
            game.play(turns[0])
    finals = iter(
        generate([g.answer_request(agent, n=answers) for g in games for agent in g.agents])
    )
    for game, episode in zip(games, episodes, strict=True):
        groups = [next(finals) for _ in game.agents]
        for turns in groups:
            episode.turns += turns
            turns[0].notes["played"] = True
        episode.scores = task.game_scores(game, [turns[0] for turns in groups])
    value_messages(list(messages.values()), reader, generate)
    return episodes, {turn: message.claims for turn, message in messages.items()}


def reward_messages(group: Mapping[Turn, Sequence[Claim]], ending_weight: float) -> None:
    """Write the spans of one speaking turn's candidates.

    Advantages are relative to the group's best sentence, if that earns over a bit. An evaluator
    gives several times more for the last hop than for the first, whose signal would be drowned.
    """
    contents = {turn: _content(claims) for turn, claims in group.items()}
    earned = [content.earned for content in contents.values()]
    best = max([1.0, *(claim.reward for claims in group.values() for claim in claims)])
    weight = _SENTENCE_TOKENS / best if max(earned) - min(earned) > 1e-9 else 0.0
    endings = ending_spans(contents, ending_weight)
    for turn, claims in group.items():
        turn.spans = [_span(turn, claim, weight) for claim in claims] or [Span(0, 0, 0.0)]
        turn.spans += endings.get(turn, ())
        turn.notes["statements"] = [
            claim.sentence._asdict()
            | {"kind": claim.kind, "bits": claim.bits, "reward": claim.reward}
            | {"source": claim.source and str(claim.source)}
            for claim in claims
        ]


def _content(claims: Sequence[Claim]) -> Content:
    """A sentence is useful as far as it restates its source, and to any full stop nearby."""
    ends = [
        useful_end(claim.sentence.restates_until(claim.original), claim.sentence.end)
        for claim in claims
        if claim.kind == "new"
    ]
    if ends:
        ends += [claim.sentence.end for claim in claims if claim.kind == "question"]
    repeat = next((claim.sentence[1:] for claim in claims if claim.kind == "repeated"), None)
    return Content(max(ends, default=0), repeat, sum(claim.reward for claim in claims))


def _span(turn: Turn, claim: Claim, weight: float) -> Span:
    """A sentence's tokens divide its reward, so that filler cannot multiply it."""
    span = turn.span(claim.sentence.start, claim.sentence.end, claim.reward)
    span.advantage = weight * claim.reward / (span.end - span.start)
    return span
