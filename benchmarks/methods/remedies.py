"""Label-free ways to keep a weak peer from dragging a strong one down."""

from collections.abc import Sequence

from lightning_cohort import Episode
from lightning_cohort.methods import CoRL


class SurerPeer(CoRL):
    """A peer's vote counts only where the peer is at least as self-consistent as its student.

    A vote that is tied counts as having no consistency at all.
    """

    def score(self, episodes: Sequence[Episode]) -> None:
        super().score(episodes)
        for episode in episodes:
            votes = {n: self.task.tally([t.answer for t in episode.by(n)]) for n in self.policies}
            for name, own in votes.items():
                [peer] = self.teachers(name)
                if votes[peer].share < own.share:
                    target = episode.notes["targets"][name] = self.instead(own.answer)
                    for turn in episode.by(name):
                        turn.reward = self._reward(turn, target)

    def instead(self, own_vote: str | None) -> str | None:
        return None


class SurerPeerOrSelf(SurerPeer):
    """Elsewhere the student follows its own vote, as in TTRL."""

    def instead(self, own_vote: str | None) -> str | None:
        return own_vote
