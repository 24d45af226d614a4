"""Supervised fine-tuning on worked replies, which gives another method a warm start."""

from collections.abc import Sequence

from lightning_cohort.methods.base import Method, Requirements
from lightning_cohort.records import Episode, Generate, Problem, Request, Span
from lightning_cohort.toolkit import validated


@validated
class SFT(Method):
    """Every policy that is not frozen learns each row's `completion`, by cross-entropy."""

    requirements = Requirements(supervised=True)
    group_size = 1

    def __init__(self) -> None:
        """It has no settings of its own."""

    def rollout(self, problems: Sequence[Problem], generate: Generate) -> list[Episode]:
        asked = [
            Request(name, p, demonstration=p.fields["completion"], expects_answer=False)
            for p in problems
            for name in self.policies
        ]
        replies = iter(generate(asked))
        return [Episode(p, [next(replies)[0] for _ in self.policies]) for p in problems]

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:  # An advantage of 1 on a demonstration is cross-entropy.
                turn.spans = [Span(0, len(turn.token_ids), 1.0)]
