"""A frozen language model in place of the paper's Bayesian evaluator, for games with documents."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from lightning_cohort.records import Generate, Request
from lightning_cohort.tasks.documents import DocumentGame


@dataclass(frozen=True, eq=False)
class Audience:
    """The listeners of a game's next message, and the label that they should reach."""

    game: DocumentGame
    label: str

    def requests(self, reader: str, message: str) -> list[Request]:
        """For each listener, the reader gets the prompt for its answer, after this message."""
        later = self.game.supposing(message)
        answer = f"{self.label}}}"
        asked = [
            later.answer_request(agent, continuation=answer, thinking=False)
            for agent in later.agents
            if agent != self.game.speaker
        ]
        return [replace(request, policy=reader, answer_prefix="\\boxed{") for request in asked]


Case = tuple[Audience, tuple[str, ...]]
"""An audience, and the sentences that it is told."""


def surprisals(reader: str, cases: Iterable[Case], generate: Generate) -> dict[Case, float]:
    """For each case, -log2 P(the label) under the reader, summed over the listeners."""
    asked = {case: case[0].requests(reader, " ".join(case[1])) for case in dict.fromkeys(cases)}
    scored = iter(generate([request for own in asked.values() for request in own]))
    return {
        case: -sum(sum(next(scored)[0].logprobs) for _ in own) / math.log(2)
        for case, own in asked.items()
    }
