"""A reward of your own: right answers earn, and short ones earn more."""

from lightning_cohort import Method


class RightAndShort(Method):
    labels = "required"

    def score(self, episodes):
        for episode in episodes:
            for turn in episode.turns:
                right = self.task.check(turn, episode.problem)
                turn.reward = None if right is None else right * (1 + 1 / len(turn.token_ids))
