"""What each sentence of a message earns, in a game with documents. This is ours."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from lightning_cohort.methods.cosir.reader import Audience, Case, surprisals
from lightning_cohort.records import Generate, Turn
from lightning_cohort.tasks.documents import DocumentGame, Sentence, Source, sentences_in
from lightning_cohort.tasks.rating import spoken_text
from lightning_cohort.toolkit import standing_alone

_SENTENCE_COST = 0.25  # Bits. A sentence with no news must lose what it gains by chance.
_LONGEST_QUESTION = 120  # Characters. A longer one is not free.

Kind = Literal["new", "known", "repeated", "distractor", "unsupported", "question"]


@dataclass
class Claim:
    """A sentence of a message. Only a `new` one is shown to the reader.

    Attributes:
        source: The sentence of the speaker's documents that it restates, with `support` up to 1.
        bits: Its share of the fall in the listeners' surprisal.
    """

    sentence: Sentence
    kind: Kind
    source: Source | None = None
    support: float = 0.0
    bits: float = 0.0

    @property
    def original(self) -> str:
        """The documents' own words for it."""
        return self.source.standing_for(self.sentence.text) if self.source else ""

    @property
    def reward(self) -> float:
        return self.support * self.bits - (0 if self.kind == "question" else _SENTENCE_COST)


class Message(NamedTuple):
    claims: list[Claim]
    audience: Audience

    @property
    def news(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.kind == "new"]

    @property
    def versions(self) -> list[tuple[str, ...]]:
        """The news as the agent wrote it, and as its documents have it without and with leads."""
        return list(
            zip(*((c.sentence.text, str(c.source), c.original) for c in self.news), strict=True)
        )


def read_messages(game: DocumentGame, candidates: Sequence[Turn], label: str) -> list[Message]:
    """Match the sentences of the speaker's next message to its documents."""
    held = [{s: None for document in hand for s in document.sources} for hand in game.hands]
    own, others = held[game.speaker], [n for n in game.agents if n != game.speaker]
    told = [sentence for said in game.said for sentence in sentences_in(said.partition(": ")[2])]
    known = {sentence.source_among(own)[0] for sentence in told if not _asks(sentence)}
    known |= {source for source in own if all(source in held[n] for n in others)}
    kinds: dict[Source, Kind] = {source: "known" if source in known else "new" for source in own}
    for source in _lucky_distractors(game, label):
        kinds[source] = "distractor"
    audience = Audience(replace(game), label)
    return [Message(_claims(turn, kinds), audience) for turn in candidates]


def value_messages(messages: Sequence[Message], reader: str, generate: Generate) -> None:
    """Set each new claim's `bits`, with one batch of requests to the reader.

    A claim gets its share as it was written, up to its higher share in the documents' words. So no
    wording can earn more than the documents' own.
    """
    bits = surprisals(reader, (case for message in messages for case in _cases(message)), generate)
    for message in messages:
        shares = [_shares(message.audience, told, bits) for told in message.versions]
        for claim, written, *original in zip(message.news, *shares, strict=True):
            claim.bits = min(written, max(original))


def _lucky_distractors(game: DocumentGame, label: str) -> list[Source]:
    """Sentences that spell the label by chance, in documents that are known to be irrelevant."""
    if not any(game.private):
        return []
    spelled = standing_alone(re.escape(label))
    distractors = [document for document in game.hands[game.speaker] if not document.supporting]
    sources = (source for document in distractors for source in document.sources)
    return [source for source in sources if spelled.search(f"{source.lead} {source}")]


def _asks(sentence: Sentence) -> bool:
    return sentence.text.endswith(("?", "\uff1f"))


def _claims(turn: Turn, kinds: Mapping[Source, Kind]) -> list[Claim]:
    """`kinds` has the speaker's sources, each with the kind of a sentence that first states it."""
    claims: list[Claim] = []
    for sentence in sentences_in(spoken_text(turn)):
        source, support = (None, 0.0) if _asks(sentence) else sentence.source_among(kinds)
        may_ask = all(claim.kind != "question" for claim in claims)
        kind: Kind = "unsupported"
        if source:
            kind = "repeated" if any(claim.source == source for claim in claims) else kinds[source]
        elif may_ask and _asks(sentence) and len(sentence.text) <= _LONGEST_QUESTION:
            kind = "question"
        claims.append(Claim(sentence, kind, source, support))
    return claims


def _cases(message: Message) -> Iterator[Case]:
    for version in message.versions:
        for told in ((), version, *_leaving_one_out(version)):
            yield message.audience, told


def _leaving_one_out(sentences: tuple[str, ...]) -> list[tuple[str, ...]]:
    return [sentences[:n] + sentences[n + 1 :] for n in range(len(sentences))]


def _shares(audience: Audience, told: tuple[str, ...], bits: Mapping[Case, float]) -> list[float]:
    """The positive leave-one-out marginals, scaled to add up to the message's value, if it has any.

    Where each sentence could stand in for the others, they share alike.
    """
    after = bits[audience, told]
    gains = [max(bits[audience, rest] - after, 0.0) for rest in _leaving_one_out(told)]
    gains = gains if any(gains) else [1.0] * len(gains)
    return [max(bits[audience, ()] - after, 0.0) * gain / sum(gains) for gain in gains]
