"""GRPO with true labels, which is the supervised control, or with reward functions."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lightning_cohort.methods.base import Method, Requirements
from lightning_cohort.records import Episode


class GRPO(Method):
    """A reply earns what `reward_funcs` give it. With none, 1 if it matches the label, else 0."""

    labels = "required"
    requirements = Requirements(fallback_score=True)

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Reward functions replace GRPO's `score`, and add to a subclass's own."""
        super().__init_subclass__(**kwargs)
        if cls.score is GRPO.score:
            cls.requirements = replace(cls.requirements, fallback_score=True)
        elif "requirements" not in vars(cls):
            cls.requirements = replace(cls.requirements, fallback_score=False)

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:
                turn.reward = self.task.reward_for_label(turn, episode.problem)
