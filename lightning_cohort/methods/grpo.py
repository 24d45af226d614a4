"""GRPO with true labels, which is the supervised control, or with reward functions."""

from collections.abc import Sequence

from lightning_cohort.methods.base import Method
from lightning_cohort.records import Episode


class GRPO(Method):
    """A reply earns what `reward_funcs` give it. With none, 1 if it matches the label, else 0."""

    labels = "required"

    @classmethod
    def has_fallback_score(cls) -> bool:
        """Reward functions replace GRPO's `score`, and add to a subclass's own."""
        return cls.score is GRPO.score

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:
                turn.reward = self.task.reward_for_label(turn, episode.problem)
