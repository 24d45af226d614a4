"""Agon with no labels: the vote of a policy's rival stands in for the label.

Use it as `--model.method examples.label_free_agon.LabelFreeAgon`, with a task whose label is an
answer. CodeTask's is a set of tests, so it does not suit.

This method has shown no gain. Where most votes are wrong, it can make both policies worse, as it
did in the experiment `label-free-agon` (docs/results.md#a-weak-peer).
"""

from dataclasses import replace

from lightning_cohort import CohortError, Episode
from lightning_cohort.methods import Agon


class LabelFreeAgon(Agon):
    labels = "hidden"

    def bind(self, policies, task):
        if self.self_refine or not self.train_challenger:
            raise CohortError(
                "LabelFreeAgon needs a rival. Remove self_refine and train_challenger."
            )
        super().bind(policies, task)

    def score(self, episodes):
        """The drafts' vote also judges each draft for the bonus. A tied vote trains nothing."""
        for episode in episodes:
            for name in self.policies:
                vote = self.task.tally(
                    [turn.answer for turn in episode.turns if turn.policy != name]
                )
                super().score(
                    [Episode(replace(episode.problem, answer=vote.answer), episode.by(name))]
                )

    def metrics(self, episodes):
        found = super().metrics(episodes)
        found.pop("agon/bonus_changed_groups", None)  # It assumes that labels gave the rewards.
        return found
