"""A frozen language model in place of the paper's Bayesian evaluator, for games with documents."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lightning_cohort.records import Generate, Problem, Request

_PROMPT = "{known}\n\nQuestion: {question}"
_REPLY = "{told}Answer: {label}"


class Listener(NamedTuple):
    """All that an agent knows before a message, as text, and the answer that it should reach."""

    known: str
    label: str
    question: str


Told = tuple[Listener, tuple[str, ...]]
"""A listener, and the sentences that it is then told."""


def surprisals(reader: str, cases: Iterable[Told], generate: Generate) -> dict[Told, float]:
    """-log2 P(the label), for each case.

    The sentences open the reader's reply, so that all of a listener's cases share one prompt.
    """
    cases = list(dict.fromkeys(cases))
    found = generate([_request(reader, *case) for case in cases])
    bits = {}
    for case, [turn] in zip(cases, found, strict=True):
        label = turn.span(len(turn.text) - len(case[0].label), len(turn.text), 0.0)
        bits[case] = -sum(turn.logprobs[label.start :]) / math.log(2)
    return bits


def _request(reader: str, listener: Listener, sentences: Sequence[str]) -> Request:
    told = f"I was also told: {' '.join(sentences)}\n" if sentences else ""
    return Request(
        reader,
        Problem(listener.question, id=f"the question '{listener.question[:60]}'"),
        prompt=_PROMPT.format(known=listener.known, question=listener.question),
        continuation=_REPLY.format(told=told, label=listener.label),
        quote=listener.known,
        answer_prefix="",
        thinking=False,
        offsets=True,
    )
