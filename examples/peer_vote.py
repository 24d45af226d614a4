from lightning_cohort import Episode, Method, Request


class PeerVote(Method):
    """Two models answer, and each is rewarded for agreeing with the other's majority."""

    labels = "hidden"

    def rollout(self, problems, generate):  # Who is asked what
        asked = [Request(name, p, n=self.group_size) for p in problems for name in self.policies]
        groups = iter(generate(asked))
        return [Episode(p, next(groups) + next(groups)) for p in problems]

    def score(self, episodes):  # What each reply earns
        for episode in episodes:
            for name, peer in zip(self.policies, reversed(self.policies), strict=True):
                vote = self.task.tally([turn.answer for turn in episode.by(peer)]).answer
                for turn in episode.by(name):
                    is_judged = None not in (turn.answer, vote)
                    turn.reward = float(is_judged and self.task.agree(turn.answer, vote))
