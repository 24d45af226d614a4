"""GRPO with true labels: the supervised control."""

from collections.abc import Sequence

from lightning_cohort.methods.base import Method
from lightning_cohort.records import Episode


class GRPO(Method):
    """A reply earns 1 if its answer matches the label, else 0."""

    labels = "required"

    def score(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            for turn in episode.turns:
                correct = self.task.check(turn, episode.problem)
                turn.reward = None if correct is None else float(correct)
